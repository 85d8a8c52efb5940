"""The size limit of text files."""

from pathlib import Path

MAX_BYTES = 100_000_000


def check_text_size(path: Path) -> None:
    """Reject a file over `MAX_BYTES`, since text files are read into memory whole."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(
            f"{path} is over {MAX_BYTES // 10**6} MB, the limit for a text file; check the path."
        )
