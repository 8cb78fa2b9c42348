"""Runtimes that run inside the user's own worker processes, with no server."""
