"""The default model: sources, outlier channels and variance components, inferred together."""
