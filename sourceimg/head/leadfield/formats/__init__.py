"""One reader per file format, listed in `registry.FORMATS`."""
