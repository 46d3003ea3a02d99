"""Analysers that belong to no one theory."""
