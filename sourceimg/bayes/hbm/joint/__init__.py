"""The joint posterior of sources at continuous positions, outlier channels and noise components."""
