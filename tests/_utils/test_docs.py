"""Check the numpydoc sections of every public function, class and method."""

import ast
import inspect
from importlib import import_module
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

import sourceimg

PACKAGE = Path(sourceimg.__file__).parent


def list_public_objects():
    """Map the names in the ``__init__.pyi`` files, and their public methods, to the objects."""
    objects = {}
    for stub in sorted(PACKAGE.rglob("__init__.pyi"), key=lambda path: len(path.parts)):
        package = import_module(".".join(stub.parent.relative_to(PACKAGE.parent).parts))
        for name in package.__all__:
            value = getattr(package, name)
            if callable(value) and value not in objects.values():
                objects[f"{package.__name__}.{name}"] = value
    for name, value in list(objects.items()):
        if inspect.isclass(value):
            for member, method in inspect.getmembers(value, callable):
                if member[0] != "_" and getattr(method, "__module__", "").startswith("sourceimg"):
                    objects[f"{name}.{member}"] = method
    return objects


PUBLIC_OBJECTS = list_public_objects()


def get_documented_names(entries):
    return [name.strip(" *\\") for entry in entries for name in entry.name.split(",")]


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_documents_parameters_and_return_value(name):
    value = PUBLIC_OBJECTS[name]
    text = inspect.getdoc(value) or ""
    sections, signature = NumpyDocString(text), inspect.signature(value)
    expected = [parameter for parameter in signature.parameters if parameter != "self"]
    entries = sections["Parameters"] + sections["Other Parameters"]
    assert any(sections["Summary"])
    assert "%(" not in text
    assert all(entry.desc for entry in entries + sections["Returns"])
    if not inspect.isclass(value):
        assert get_documented_names(entries) == expected
        has_result = signature.return_annotation not in (None, "None")
        assert bool(sections["Returns"] or sections["Yields"]) == has_result
    elif entries or not expected:
        assert get_documented_names(entries) == expected
    else:  # A result, which users do not construct, documents its attributes.
        assert any(NumpyDocString(inspect.getdoc(base) or "")["Attributes"] for base in value.mro())


@pytest.mark.parametrize(
    "name",
    [name for name in sourceimg.__all__ if inspect.isfunction(getattr(sourceimg, name))],
)
def test_docstring_of_top_level_function_has_example(name):
    lines = NumpyDocString(inspect.getdoc(getattr(sourceimg, name)))["Examples"]
    code = "\n".join(line[4:] for line in lines if line.startswith((">>> ", "... ")))
    calls = [
        node
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == f"sourceimg.{name}"
    ]
    assert calls
    for call in calls:
        keywords = dict.fromkeys(keyword.arg for keyword in call.keywords)
        inspect.signature(getattr(sourceimg, name)).bind(*call.args, **keywords)
