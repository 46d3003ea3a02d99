"""The process that runs one sweep on Tune. It never imports torch."""
