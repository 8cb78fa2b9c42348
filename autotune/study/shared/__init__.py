"""One study that several hosts share, through a database."""
