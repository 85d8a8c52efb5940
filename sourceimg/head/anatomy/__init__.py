"""Subjects, the template, atlases, coregistration, source spaces and morphs."""
