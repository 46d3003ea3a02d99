"""Data sets: endless synthetic laws, and stored arrays with a held-out split."""
