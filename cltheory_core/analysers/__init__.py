"""Analysers: measurements on held-out data, before and after training."""
