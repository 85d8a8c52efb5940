"""The waveforms of sources over a whole epoch, and their onsets and peaks."""
