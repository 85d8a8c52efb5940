"""The thesis's simulation studies of EEG and MEG (5.4)."""
