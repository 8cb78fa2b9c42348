"""One module a server: its knobs, and how settings become a launch."""
