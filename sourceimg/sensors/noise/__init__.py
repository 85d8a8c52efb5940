"""Noise covariance, rank, whitening and the whitening check."""
