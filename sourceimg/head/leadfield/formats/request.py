"""The input of a format's reader."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mne

from ...._utils.files.array_tree import ArrayTree

type Struct = Mapping[str, Any]


@dataclass(frozen=True)
class ReadRequest:
    """A file, opened as ``tree``, and the format-specific arguments of ``read_leadfield``."""

    path: Path
    tree: ArrayTree
    positions: Path | None = None
    sensors: Path | None = None
    surface: Path | None = None
    resolution: str | None = None
    variable: str | None = None
    info: mne.Info | None = None


def find_structs(tree: ArrayTree, fields: set[str], name: str | None = None) -> dict[str, Struct]:
    """Return the structs that have ``fields``, by name; only the one called ``name`` if given."""
    structs = {key: tree[key] for key in tree.list_structs() if name in (None, key)}
    return {
        key: struct
        for key, struct in structs.items()
        if isinstance(struct, Mapping) and fields <= set(struct)
    }


def get_single_model(models: Mapping[str, Struct], path: Path) -> Struct:
    """Return the only lead field among ``models``; raise `ValueError` if there are several."""
    if len(models) > 1:
        raise ValueError(
            f"{path} contains the lead fields {', '.join(models)}; choose one with variable=."
        )
    (model,) = models.values()
    return model


def require_members(tree: object, names: Iterable[str], path: Path, content: str) -> None:
    """Raise `ValueError` if a file or struct lacks one of ``names``."""
    if missing := [name for name in names if not isinstance(tree, Mapping) or name not in tree]:
        raise ValueError(f"{path} lacks {', '.join(missing)}, so it is not {content}.")
