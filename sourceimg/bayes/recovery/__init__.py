"""Conditions under which the ℓ1 norm recovers sparse sources exactly (thesis 3.5, 4.4)."""
