"""Endless laws, which never repeat a sample."""
