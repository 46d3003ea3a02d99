"""Claims about the span that a context defines."""
