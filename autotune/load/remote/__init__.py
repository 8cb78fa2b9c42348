"""Sends a load from another machine, which the user's own ssh reaches."""
