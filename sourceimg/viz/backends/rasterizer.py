"""Depth-buffered rasterization of triangle meshes, so that figures require no OpenGL."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ..._utils.jit import entry_point
from ..scene_data import SurfaceMesh

_SUPERSAMPLING = 2
_AMBIENT = 0.35


@entry_point
def _draw_triangles(
    image: np.ndarray,
    depths: np.ndarray,
    points: np.ndarray,
    triangles: np.ndarray,
    colors: np.ndarray,
    opacity: float,
) -> None:
    """Blend triangles into ``image``. ``points`` are column, row and depth towards the eye."""
    height, width = depths.shape
    for index in range(len(triangles)):
        a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
        ax, bx, cx = points[a, 0], points[b, 0], points[c, 0]
        ay, by, cy = points[a, 1], points[b, 1], points[c, 1]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if abs(area) < 1e-3:
            continue
        left, right = max(int(min(ax, bx, cx)), 0), min(int(max(ax, bx, cx)) + 1, width)
        for row in range(max(int(min(ay, by, cy)), 0), min(int(max(ay, by, cy)) + 1, height)):
            for column in range(left, right):
                weight_b = ((column - ax) * (cy - ay) - (cx - ax) * (row - ay)) / area
                weight_c = ((bx - ax) * (row - ay) - (column - ax) * (by - ay)) / area
                weight_a = 1 - weight_b - weight_c
                depth = weight_a * points[a, 2] + weight_b * points[b, 2] + weight_c * points[c, 2]
                if min(weight_a, weight_b, weight_c) < -1e-9 or depth < depths[row, column]:
                    continue
                if opacity == 1:
                    depths[row, column] = depth
                for rgb in range(3):
                    color = weight_a * colors[a, rgb] + weight_b * colors[b, rgb]
                    color += weight_c * colors[c, rgb]
                    image[row, column, rgb] += opacity * (color - image[row, column, rgb])


def rasterize_meshes(
    meshes: Sequence[SurfaceMesh],
    frame: int,
    camera: np.ndarray,
    center: np.ndarray,
    half_widths: np.ndarray,
    pixel_size: float,
    min_depth: float,
) -> np.ndarray:
    """Return a parallel projection with a headlight, as RGB bytes with the bottom row first.

    The rows of ``camera`` point right, up and to the eye. ``half_widths`` (2,), ``pixel_size`` and
    ``min_depth``, behind which geometry is clipped, are in mm from ``center``.
    """
    shape = _SUPERSAMPLING * np.ceil(2 * half_widths / pixel_size).astype(int)
    image = np.full((shape[1], shape[0], 3), 255, np.float32)
    depths = np.full(image.shape[:2], min_depth, np.float32)
    for mesh in sorted(meshes, key=lambda mesh: mesh.opacity < 1):
        points = (mesh.points - center) @ camera.T
        points[:, :2] = (points[:, :2] / half_widths + 1) * shape / 2 - 0.5
        colors = mesh.compute_colors(frame).astype(float)
        if mesh.lit:
            colors *= _AMBIENT + (1 - _AMBIENT) * np.abs(mesh.normals @ camera[2])[:, None]
        triangles = np.ascontiguousarray(mesh.triangles, np.int64)
        _draw_triangles(image, depths, points, triangles, colors, float(mesh.opacity))
    return np.asarray(Image.fromarray(image.round().astype(np.uint8)).reduce(_SUPERSAMPLING))
