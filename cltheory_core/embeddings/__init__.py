"""Analysing embeddings that were made elsewhere, with no network and no training."""
