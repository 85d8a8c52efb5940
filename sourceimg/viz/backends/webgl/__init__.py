"""WebGL backend: an HTML page with its JavaScript viewer."""
