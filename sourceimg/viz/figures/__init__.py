"""2D Matplotlib figures of data and results."""
