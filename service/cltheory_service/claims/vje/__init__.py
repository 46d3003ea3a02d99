"""Claims about variational joint embedding."""
