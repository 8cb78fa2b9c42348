"""The report as one HTML file, for the colleague who must approve the change."""
