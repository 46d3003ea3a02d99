"""Answers as PNG, SVG and PDF. Every module here but `files` imports matplotlib, which is slow."""
