"""Inverse methods on MNE objects. `registry` lists them."""
