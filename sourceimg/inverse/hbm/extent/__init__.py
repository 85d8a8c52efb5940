"""The cortical patch of each source: its area, its locations and its current."""
