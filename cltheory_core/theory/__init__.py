"""Closed forms to hold measurements against."""
