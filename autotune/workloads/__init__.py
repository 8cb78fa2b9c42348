"""Demo model builders. Each is a program for a child process; nothing imports them."""
