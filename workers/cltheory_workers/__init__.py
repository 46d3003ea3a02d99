"""What runs on a Ray node: one pack of trials, and its artefacts. It has no public names."""

__all__: list[str] = []
