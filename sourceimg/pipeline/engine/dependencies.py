"""Hash the package files that a module can depend on. Imports only the standard library.

A module depends on the modules that it imports (also inside functions, or by a quoted dotted name),
on its parent packages, and on those packages' data files.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from .hashing import get_versions, hash_json

PACKAGE_DIRECTORY = Path(__file__).parents[2]
# Parsing every module with `ast` would slow down each run. A false match in a docstring
# only adds a dependency.
_FROM_IMPORT = re.compile(r"^ *from (\.+|sourceimg\b\.?)([\w.]*) import (\([^)]*\)|.*)", re.M)
_DOTTED_NAME = re.compile(r'(?:^ *import sourceimg\b\.?|"sourceimg\.\b)([\w.]*)', re.M)
_SIBLING_NAME = re.compile(r'"\{__package__\}\.(\w+)"')
# Imports of a higher layer serve only `plot` methods and re-exports, and are not followed. A step
# that draws must therefore import its figure. All other layers have rank 0.
_LAYER_RANKS = {"viz": 1, "report": 2, "pipeline": 3, "validation": 4}


@cache
def hash_package() -> str:
    """Hash the library versions and all package files, which can change under one version."""
    return _hash_files(_iter_files(PACKAGE_DIRECTORY))


@cache
def hash_dependencies(module: str) -> str:
    """Hash the library versions and the package files that ``module`` can depend on."""
    if not module.startswith("sourceimg."):
        return hash_package()
    return _hash_files(find_dependencies(module))


def find_dependencies(module: str) -> set[Path]:
    """Return the package files that ``module``, a dotted name, can depend on."""
    files: set[Path] = set()
    pending = list(_resolve_module(PACKAGE_DIRECTORY.joinpath(*module.split(".")[1:])))
    while pending:
        if (path := pending.pop()) not in files:
            files.add(path)
            pending += _find_direct_dependencies(path)
    return files


@cache
def _find_direct_dependencies(path: Path) -> list[Path]:
    if path.suffix not in (".py", ".pyi"):
        return []
    source, modules = path.read_text(encoding="utf-8"), []
    for prefix, name, members in _FROM_IMPORT.findall(source):
        start = path.parents[len(prefix) - 1] if prefix[0] == "." else PACKAGE_DIRECTORY
        base = start.joinpath(*name.split("."))
        if not base.is_dir():
            modules.append(base)
            continue
        for member in re.findall(r"(?:^|[(,])\s*(\w+)", members):
            modules.append(base / member if _resolve_module(base / member) else base)
    modules += [
        PACKAGE_DIRECTORY.joinpath(*name.split(".")) for name in _DOTTED_NAME.findall(source)
    ]
    modules += [path.with_name(name) for name in _SIBLING_NAME.findall(source)]
    files = [file for module in modules for file in _resolve_module(module)]
    files = [file for file in files if _get_layer_rank(file) <= _get_layer_rank(path)]
    if path.name != "__init__.py":
        return [*files, path.with_name("__init__.py")]
    if path.parent != PACKAGE_DIRECTORY:
        files.append(path.parents[1] / "__init__.py")
    return [*files, *_iter_data_files(path.parent)]


@cache
def _resolve_module(path: Path) -> list[Path]:
    """Return a module's source file; for a package also the stub that lists its lazy imports."""
    candidates = path / "__init__.py", path / "__init__.pyi", path.with_name(f"{path.name}.py")
    return [file for file in candidates if file.is_file()]


def _get_layer_rank(path: Path) -> int:
    layer = path.parts[len(PACKAGE_DIRECTORY.parts)]
    return _LAYER_RANKS["pipeline"] if layer == "__init__.pyi" else _LAYER_RANKS.get(layer, 0)


def _list_entries(directory: Path) -> list[Path]:
    return [path for path in directory.iterdir() if not path.name.startswith((".", "__pycache__"))]


def _iter_files(directory: Path) -> Iterator[Path]:
    for path in _list_entries(directory):
        yield from _iter_files(path) if path.is_dir() else [path]


def _iter_data_files(package: Path) -> Iterator[Path]:
    """Yield the files of a package that are neither modules nor part of a subpackage."""
    for path in _list_entries(package):
        if not path.is_dir():
            yield from [path] if path.suffix not in (".py", ".pyi") else []
        elif not (path / "__init__.py").exists():
            yield from _iter_data_files(path)


def _hash_files(paths: Iterable[Path]) -> str:
    sha256 = hashlib.sha256()
    for name in sorted(path.relative_to(PACKAGE_DIRECTORY).as_posix() for path in paths):
        sha256.update(name.encode() + (PACKAGE_DIRECTORY / name).read_bytes())
    return hash_json([get_versions(), sha256.hexdigest()])
