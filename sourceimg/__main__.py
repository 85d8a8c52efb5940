"""Run the command line with ``python -m sourceimg``."""

from .cli import main

main()
