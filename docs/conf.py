"""Sphinx configuration. The build uses the network only for data sets that it cannot find."""

import re
from importlib.metadata import version as get_version

import mne

project, author = "sourceimg", "the sourceimg developers"
copyright = f"%Y, {author}"
release = get_version(project)

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
default_role = "py:obj"
myst_heading_anchors = 4
smartquotes = False
toc_object_entries_show_parents = "hide"

# The packages load their names lazily, and list them in __all__.
autosummary_ignore_module_all = False
autosummary_imported_members = True
autodoc_typehints = "none"
numpydoc_class_members_toctree = False
numpydoc_show_class_members = False

mne.set_log_level("WARNING")
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "within_subsection_order": "FileNameSortKey",
    "backreferences_dir": "generated/examples",
    "doc_module": (project,),
    "reference_url": {project: None},
    "ignore_repr_types": "Figure",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_theme_options = {"navbar_center": [], "show_prev_next": True}
html_sidebars = {"**": ["contents"]}


def link_public_names(app, docname, source):
    """Link the functions and classes of reference.md to their pages; a missing page warns."""
    if docname != "reference":
        return
    lines, module = [], None
    for line in source[0].splitlines():
        if line.startswith("## `"):
            module = line.split("`")[1]
        elif line.startswith("| `"):
            names, description = line.split(" | ", 1)
            line = re.sub(r"`(\w*[a-z]\w*)`", rf"[`\1`](#{module}.\1)", names) + f" | {description}"
        lines.append(line)
    source[0] = "\n".join(lines)


def hide_private_signature(app, what, name, obj, options, signature, return_annotation):
    """Omit the constructor of a result class, whose parameters are private."""
    return ("", None) if what == "class" and re.search(r"[( ]_", signature or "") else None


def setup(app):
    app.connect("autodoc-process-signature", hide_private_signature, priority=400)
    app.connect("source-read", link_public_names)
