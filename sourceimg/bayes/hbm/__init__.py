"""The hierarchical Bayesian model (HBM) for EEG and MEG, and its samplers."""
