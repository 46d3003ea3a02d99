"""The `cltheory` command."""
