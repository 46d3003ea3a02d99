"""Encoders: a backbone that gives features, and a projector that gives the embedding."""
