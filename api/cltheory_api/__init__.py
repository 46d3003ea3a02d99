"""The REST API and the command line. Their routes and flags are public; no Python name is."""

__all__: list[str] = []
