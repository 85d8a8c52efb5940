"""Statistics over subjects: the population model and the permutation test of maps."""
