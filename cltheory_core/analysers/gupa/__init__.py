"""Analysers of GUPA's predictions on images."""
