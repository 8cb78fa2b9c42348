"""Looking at a host without changing it."""
