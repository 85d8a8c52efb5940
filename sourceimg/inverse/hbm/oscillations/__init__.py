"""The posterior of the sources of a frequency band."""
