"""The one training loop, for a lone trial or a pack."""
