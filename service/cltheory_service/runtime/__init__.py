"""The running service: its home, logs, health and child processes."""
