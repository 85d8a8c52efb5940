"""Export a scene as a self-contained HTML page, without OpenGL or a network.

PyVista's exporter starts a web server, requires OpenGL, and omits sliders and labels.
"""

import json
from base64 import b64encode
from dataclasses import fields, is_dataclass
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from ...cameras import MAX_SIDE_LABEL_COSINE, PICK_RADIUS, SNAP_RADIUS, VIEWS
from ...scene_data import SceneData


def render_page(scene: SceneData) -> str:
    """Return the HTML document of a scene."""
    arrays: dict[int, tuple[int, np.ndarray]] = {}

    def to_json_value(value: Any) -> Any:
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        if isinstance(value, np.ndarray):  # panels share their cortex, which is stored once
            return {"array": arrays.setdefault(id(value), (len(arrays), value))[0]}
        return value.item()

    center, half_widths = scene.bounds
    content = {
        "scene": scene,
        "captions": scene.format_captions(),
        "center": center.tolist(),
        "radius": float(half_widths.max()) + 8,
        "views": {
            view.caption: {"eye": list(view.eye @ scene.axes), "up": list(view.up @ scene.axes)}
            for view in VIEWS.values()
            if not view.clipped
        },
        "initialView": VIEWS["oblique"].caption,
        "limits": {
            "maxSideLabelCosine": MAX_SIDE_LABEL_COSINE,
            "pickRadius": PICK_RADIUS,
            "snapRadius": SNAP_RADIUS,
        },
    }
    content_json = json.dumps(content, default=to_json_value).replace("<", "\\u003c")
    asset_directory = files(__package__)
    scripts = ("geometry.js", "renderer.js", "chart.js", "controls.js", "viewer.js")
    return Template((asset_directory / "page.html").read_text("utf-8")).substitute(
        title=escape(scene.title or "sourceimg"),
        content=content_json,
        arrays=json.dumps([_encode_array(array) for _, array in arrays.values()]),
        script="\n".join((asset_directory / name).read_text("utf-8") for name in scripts),
    )


def _encode_array(array: np.ndarray) -> list[str]:
    """Return the name of a JavaScript typed array and its base64-encoded bytes."""
    if array.dtype.kind == "f":
        dtype = "float32"
    elif array.dtype == np.uint8:
        dtype = "uint8"
    else:
        dtype = "int16" if array.max(initial=0) < 2**15 else "int32"
    stored = array.astype(np.dtype(dtype).newbyteorder("<"))
    return [f"{dtype.capitalize()}Array", b64encode(stored.tobytes()).decode()]


def render_iframe(scene: SceneData) -> str:
    """Return the page as an iframe, for a notebook or a report."""
    height = 620 if len(scene.panels) < 5 else 800  # until the page sets its own
    return (
        f'<iframe title="3D scene {escape(scene.title)}" '
        f'style="width:100%;height:{height}px;border:0" '
        f'srcdoc="{escape(render_page(scene))}"></iframe>'
    )
