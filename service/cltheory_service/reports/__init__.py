"""A sweep's report, as a live page or as one self-contained file, and the list of sweeps."""
