"""Filtering, referencing, artefact removal, epoching and channel selection."""
