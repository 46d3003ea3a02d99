"""Running sweeps on Ray Tune: a supervisor in the service, and a driver for each sweep."""
