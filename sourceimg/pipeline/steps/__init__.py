"""The step functions: each reads cache entries, writes a directory and returns typed metadata."""
