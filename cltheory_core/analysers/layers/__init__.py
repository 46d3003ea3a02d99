"""Analysers of a network's inner layers."""
