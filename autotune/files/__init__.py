"""Users' files, read into checked records."""
