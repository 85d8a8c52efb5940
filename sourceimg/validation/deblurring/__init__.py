"""The deblurring scenarios: Boxcar and Spots."""
