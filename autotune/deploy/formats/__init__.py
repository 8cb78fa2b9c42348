"""One module for each export that is a folder of files."""
