"""What theory claims, and verdicts on whether a sweep bears it out."""
