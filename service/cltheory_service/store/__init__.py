"""SQL, the one source of truth. Each function here is one transaction."""
