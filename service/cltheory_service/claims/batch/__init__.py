"""Exact results in d and N."""
