"""The whole stack on one machine: loopback only, and no call to the outside."""
