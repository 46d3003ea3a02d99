"""Public data sets, fetched on first use."""
