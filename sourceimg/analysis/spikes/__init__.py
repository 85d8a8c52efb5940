"""Localization and clustering of marked spikes."""
