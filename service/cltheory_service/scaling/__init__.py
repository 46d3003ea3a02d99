"""How a metric scales with d and N."""
