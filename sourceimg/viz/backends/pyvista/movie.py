"""Export a scene as a movie over time, or as one rotation if it is static."""

from importlib.util import find_spec
from pathlib import Path

from PIL import Image

from ...scene_data import SceneData
from .renderer import INSTALL_HINT, get_shared_renderer

_WIDTH, _N_ROTATION_FRAMES, _FRAME_RATE = 1080, 60, 10


def write_movie(scene: SceneData, path: Path) -> None:
    """Write a GIF or an MP4 file."""
    is_gif = path.suffix.lower() == ".gif"
    if not is_gif and find_spec("imageio_ffmpeg") is None:
        raise RuntimeError(f"MP4 files require FFmpeg; {INSTALL_HINT}, or save as .gif.")
    renderer = get_shared_renderer()
    images = renderer.submit_request(
        "render_movie_frames", scene, _WIDTH, _N_ROTATION_FRAMES
    ).result()
    if is_gif:
        first, *rest = (Image.fromarray(image).quantize(method=2) for image in images)
        first.save(path, save_all=True, append_images=rest, duration=1e3 / _FRAME_RATE, loop=0)
        return
    from imageio_ffmpeg import write_frames

    size = images[0].shape[1::-1]
    writer = write_frames(str(path), size, fps=_FRAME_RATE, quality=7, macro_block_size=2)
    writer.send(None)
    for image in images:
        writer.send(image.tobytes())
    writer.close()
