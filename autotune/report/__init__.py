"""What a study shows: its plan, progress, verdict and tables."""
