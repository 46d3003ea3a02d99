"""From the bytes of a spec to a plan: read, validate, expand, pack."""
