"""Running what would decide a sweep's open verdicts and bending slopes, within a budget."""
