"""Analysers of the span that a context defines."""
