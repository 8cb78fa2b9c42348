"""The timed path. It runs in child processes, and imports little so that they start fast."""
