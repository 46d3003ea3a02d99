"""Ray, embedded on loopback or attached: its nodes and what they offer."""
