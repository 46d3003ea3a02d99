"""What a spec may name: every part, option and metric."""
