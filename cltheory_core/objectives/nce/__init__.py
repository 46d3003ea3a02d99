"""Noise-contrastive estimation of a density."""
