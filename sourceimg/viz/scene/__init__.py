"""Construction of 3D scenes from estimates, sources and head geometry."""
