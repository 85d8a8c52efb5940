"""HTML reports, their data and the methods paragraph."""
