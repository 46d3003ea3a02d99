"""Analysers of VJE's posterior."""
