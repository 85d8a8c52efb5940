"""The hierarchical Bayesian model on MNE objects: sampling, sources and the posterior file."""
