"""Stored trials as rows: selecting, labelling and exporting them."""
