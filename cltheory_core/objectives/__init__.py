"""Objectives: a pure loss function, and a part that owns its state."""
