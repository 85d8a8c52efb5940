"""Bound the cache size: delete the entries that no study's recent runs used."""

import json
import shutil
from pathlib import Path

from ..._utils.files.atomic import stage_file
from ..._utils.files.checksums import read_json_object
from .hashing import hash_json

RETAINED_RUN_COUNT = 3
_FORMAT = 1


def prune_cache(cache: Path, study: Path, used: list[str], *, succeeded: bool) -> None:
    """Record the keys that a run ``used``, and delete entries that only older runs used.

    A failed run evicts nothing, so mistyped settings do not discard completed steps.
    """
    path = cache / f"used-{hash_json(str(study.absolute()))}.json"
    runs = _read_usage_record(path)
    if not succeeded and runs:
        used = sorted({*used, *runs.pop(0)})
    runs = [used, *(run for run in runs if run != used)]
    record = {"format": _FORMAT, "runs": runs[:RETAINED_RUN_COUNT]}
    with stage_file(path) as temporary_path:
        temporary_path.write_text(json.dumps(record))
    expired = {name for run in runs[RETAINED_RUN_COUNT:] for name in run}
    for other_path in cache.glob("used-*.json"):
        expired = expired.difference(*_read_usage_record(other_path))
    for entry in cache.iterdir():
        if entry.name in expired:
            shutil.rmtree(entry, ignore_errors=True)


def _read_usage_record(path: Path) -> list[list[str]]:
    record = read_json_object(path)
    return record.get("runs", []) if record.get("format") == _FORMAT else []
