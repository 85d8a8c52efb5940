"""The names in an output directory that both its writer and the readers of its files use."""

ARCHIVE_DIRECTORY = ".outdated"
FORWARD_SUFFIX = "_fwd.fif"
