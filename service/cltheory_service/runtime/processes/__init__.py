"""Child processes that cannot outlive the service, with their ports and environment."""
