"""Names what limited a server, from what its runs measured."""
