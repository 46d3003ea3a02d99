"""Analysers of a learned density."""
