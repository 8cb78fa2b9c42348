"""One trial, the search, the confirmation and their storage."""
