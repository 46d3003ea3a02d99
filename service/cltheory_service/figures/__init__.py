"""Answers as PNG and SVG. Importing any module here imports matplotlib, which is slow."""
