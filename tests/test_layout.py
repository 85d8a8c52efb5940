"""The import and size rules of docs/code-map.md."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from itertools import takewhile
from pathlib import Path

import pytest

import sourceimg

PACKAGE = Path(sourceimg.__file__).parent
LAYERS = [
    *("_utils", "datasets", "bayes", "sensors", "head", "inverse", "analysis"),
    *("viz", "report", "pipeline", "validation", "cli", "__main__"),
]
MAX_MODULES_PER_DIRECTORY = 15
MODULES = {
    path.relative_to(PACKAGE).with_suffix("").parts: path
    for path in PACKAGE.rglob("*.py")
    if path.stem != "__init__"
}


def iter_imports(path):
    """Yield the dotted name of each import, except in ``plot`` methods and their types."""
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    pending = [ast.parse(path.read_text(encoding="utf-8"))]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            pending.extend(line for line in node.body if not ast.unparse(line).endswith(" Scene"))
        elif not (isinstance(node, ast.FunctionDef) and node.name == "plot"):
            pending.extend(ast.iter_child_nodes(node))


@pytest.fixture(scope="module")
def imports():
    """Pairs of an importing module and an imported name, as path parts below the package."""
    return [
        (module, tuple(name.split(".")[1:]))
        for module, path in MODULES.items()
        for name in iter_imports(path)
        if name.startswith("sourceimg.")
    ]


def test_packages_import_only_lower_layers(imports):
    assert {module[0] for module in MODULES} == set(LAYERS)
    assert not [
        (module, target)
        for module, target in imports
        if target[0] in LAYERS[LAYERS.index(module[0]) + 1 :]
    ]


def test_siblings_have_no_import_cycle(imports):
    """In every directory, the modules and the subpackages, each taken whole, form a DAG."""
    graph = TopologicalSorter()
    for module, target in imports:
        pairs = zip(module, target, strict=False)
        depth = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))) + 1
        graph.add(".".join(module[:depth]), ".".join(target[:depth]))
    assert len(list(graph.static_order())) > len(LAYERS)


def test_array_layers_do_not_import_mne():
    assert not [
        module
        for module, path in MODULES.items()
        if module[0] in ("_utils", "bayes")
        and any(name.split(".")[0] == "mne" for name in iter_imports(path))
    ]


def test_directories_have_few_modules():
    directories = [module[:-1] for module in MODULES]
    assert not {name for name in directories if directories.count(name) > MAX_MODULES_PER_DIRECTORY}
