"""The schema of the study file, and the generation of a first study file."""
