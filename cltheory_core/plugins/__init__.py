"""Parts from other packages, which name them in the entry-point group `cltheory.parts`."""
