"""Shared sources with a waveform for each condition, and their contrasts."""
