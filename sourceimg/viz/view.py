"""Open a saved result as a scene: the command `sourceimg view`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..inverse.hbm.storage import read_posterior
from . import nifti
from .colors import MapStyle
from .scene.factory import SceneFactory
from .scene.head import HeadGeometry
from .view_file import is_view_file, read_view_file

_VIEW_SUFFIX = "_view.h5"


def view_result(
    result: str | Path,
    *,
    kind: str | None = None,
    method: str | None = None,
    condition: str | None = None,
    time: float | None = None,
    save: str | Path | None = None,
    subject: str | None = None,
    subjects_dir: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Show a result in a window, or save it.

    Parameters
    ----------
    result : path-like
        An output directory, one of its ``*_view.h5`` files, or a saved posterior.
    kind, method, time, subject, subjects_dir
        As in `Posterior.plot`.
    condition : str | None
        Words from the file name that select one result, if the directory contains several.
    save : path-like | None
        A file for `Scene.save`, or a NIfTI file for the map of ``method``.
    overwrite : bool
        Whether to replace an existing file.
    **options
        The figure options of `Posterior.plot`.
    """
    path = _find_result_file(Path(result).expanduser(), condition)
    if is_view_file(path):
        try:
            factory = read_view_file(path, subject, subjects_dir)
        except KeyError as error:
            raise ValueError(f"{path} is damaged ({error}); run the analysis again.") from error
        factory = replace(factory, title=path.name.removesuffix(_VIEW_SUFFIX))
    else:
        posterior = read_posterior(path)
        head = HeadGeometry.from_posterior(posterior, subject, subjects_dir)
        factory = SceneFactory.from_posterior(posterior, head)
    if save is None:
        factory.make_scene(kind, method, time, **options).show()
    elif str(save).endswith(nifti.SUFFIXES):
        source_map = factory.get_map(method, MapStyle(unit=options.get("unit")))
        nifti.write_nifti(source_map, factory.head, Path(save).expanduser(), overwrite)
    else:
        factory.make_scene(kind, method, time, **options).save(save, overwrite=overwrite)


def _find_result_file(path: Path, condition: str | None) -> Path:
    if not path.is_dir():
        # Prefer the posterior's view file, which also has the anatomy and the other methods.
        view_path = path.with_name(path.name.replace("_posterior.h5", _VIEW_SUFFIX))
        return view_path if view_path.is_file() else path
    candidates = [
        file
        for file in sorted(path.rglob(f"*{_VIEW_SUFFIX}"))
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not candidates:
        raise FileNotFoundError(
            f"No *{_VIEW_SUFFIX} in {path}; pass a finished run's directory, or a posterior."
        )
    words = (condition or "").lower().split()
    # Match whole tokens before substrings, so that "left" does not also match "leftvisual".
    tokens = {file: file.name.lower().replace("-", "_").split("_") for file in candidates}
    matches = [file for file in candidates if set(words) <= set(tokens[file])] or [
        file for file in candidates if all(word in file.name.lower() for word in words)
    ]
    if len(matches) != 1:
        names = [file.name.removesuffix(_VIEW_SUFFIX) for file in matches or candidates]
        raise ValueError(
            f"{path} has {len(matches)} results{f' named like {condition!r}' if words else ''}; "
            f"choose one with words from its name as the condition: {', '.join(names[:12])}"
            f"{', ...' if len(names) > 12 else ''}."
        )
    return matches[0]
