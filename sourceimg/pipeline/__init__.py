"""Run a study file, or one subject's MNE files, through to source estimates and reports."""
