"""The inverse methods: one module per family, each listed in `sourceimg.inverse.registry`."""
