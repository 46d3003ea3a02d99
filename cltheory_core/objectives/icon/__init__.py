"""I-Con: one loss that matches two laws of neighbours."""
