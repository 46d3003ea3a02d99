"""The registered claims, one in each module."""
