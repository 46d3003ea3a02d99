"""Answers as tables: in LaTeX, in CSV and in a notebook."""
