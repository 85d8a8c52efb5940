"""The output directory: file names, manifests, provenance and run summaries."""
