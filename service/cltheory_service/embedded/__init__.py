"""Ray and MLflow on the service's own machine: loopback only, and no call to the outside."""
