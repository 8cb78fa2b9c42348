"""Finds the fastest settings for a Linux inference host, and proves the gain."""
