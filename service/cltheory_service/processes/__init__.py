"""Child processes that cannot outlive the service."""
