"""Analysers of InfoNCE's alignment, uniformity and Gaussian limit."""
