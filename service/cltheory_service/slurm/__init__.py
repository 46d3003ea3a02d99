"""Workers as Slurm jobs: what one asks for, and keeping as many as the sweeps can use."""
