"""The paths of a subject's inner skull, outer skull and scalp surfaces."""

from pathlib import Path

BEM_LAYERS = ("inner_skull", "outer_skull", "outer_skin")


def get_layer_path(subject_directory: Path, layer: str) -> Path:
    """Return the path of one of `BEM_LAYERS`."""
    return subject_directory / "bem" / f"{layer}.surf"


def find_layer_paths(subject: str, subjects_dir: Path, n_layers: int) -> list[Path]:
    """Return the paths of the innermost ``n_layers`` surfaces; raise if one is missing."""
    files = [get_layer_path(Path(subjects_dir) / subject, layer) for layer in BEM_LAYERS[:n_layers]]
    for path in files:
        if not path.is_file():
            raise FileNotFoundError(
                f"The head surface {path} does not exist; make it with `mne watershed_bem`, or "
                "use the template head."
            )
    return files
