"""Readers of recordings, BIDS data sets and events."""
