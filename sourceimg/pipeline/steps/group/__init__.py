"""The group steps: maps on the template, the population model, and the report."""
