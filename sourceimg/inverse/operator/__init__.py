"""The reusable inverse operator: source estimates, labels, band power and connectivity."""
