"""The scenario on real EEG and MEG recordings with a known answer."""
