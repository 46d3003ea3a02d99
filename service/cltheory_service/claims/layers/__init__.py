"""Claims about a classifier's inner layers."""
