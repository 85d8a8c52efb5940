"""The study file's ``[inverse]`` table. Its methods and options are those of the registry."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_serializer, model_validator

from ..._utils.files.toml import check_keys
from ...inverse.options import MethodOptions
from ...inverse.registry import METHODS, get_method, get_option_fields, split_options
from .base import ConfigTable, OneOrMany, resolve_path

# Array options, which may be given as the path of a file.
_ARRAY_OPTIONS = ("weights",)


def list_default_methods() -> list[str]:
    """Return the methods that run if none are named."""
    return [method.name for method in METHODS.values() if method.is_default]


def _read_array(name: str, path: Path) -> list[float]:
    try:
        is_binary = path.suffix.lower() == ".npy"
        return np.asarray(np.load(path) if is_binary else np.loadtxt(path), float).tolist()
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise ValueError(
            f"{name} must be a .npy file or a text file of numbers; cannot read {path}: {error}"
        ) from error


class InverseConfig(ConfigTable):
    """The time windows, the methods and their options.

    The table is flat. ``options`` collects its keys that are not fields of this class.
    """

    tmin: float | None
    tmax: float | None
    windows: dict[Annotated[str, Field(min_length=1)], tuple[float, float]] = {}
    joint_conditions: bool = True
    methods: Annotated[list[str], OneOrMany] = Field(
        default_factory=list_default_methods, min_length=1
    )
    rng: Annotated[int, Field(ge=0)] = 0
    options: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _collect_options(cls, table: Any, info: ValidationInfo) -> Any:
        if not isinstance(table, dict):
            return table
        check_keys(table, ["windows", "joint_conditions", "methods", *get_option_fields()])
        if table.get("windows") and not table.keys() & {"tmin", "tmax"}:
            table = table | {"tmin": None, "tmax": None}
        options = {key: value for key, value in table.items() if key not in cls.model_fields}
        for name in _ARRAY_OPTIONS:
            if isinstance(options.get(name), str | Path):
                options[name] = resolve_path(options[name], info)
        return {key: table[key] for key in table if key not in options} | {"options": options}

    @field_validator("methods")
    @classmethod
    def _normalize_methods(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(get_method(name).name for name in names))

    @model_validator(mode="after")
    def _check_options(self, info: ValidationInfo) -> Self:
        for name, config in self.split_windows().items():
            tmin, tmax = config.tmin, config.tmax
            if tmin is not None and tmax is not None and tmin > tmax:
                raise ValueError(
                    f"The window{f' {name!r}' * bool(name)} is empty: tmin ({tmin:g} s) is after "
                    f"tmax ({tmax:g} s)."
                )
        # The group test runs its method with this table's options.
        group_methods = (info.context or {}).get("group_methods", ())
        split_options(dict.fromkeys([*self.methods, *group_methods]), self.load_options())
        return self

    @model_serializer
    def _flatten_table(self) -> dict[str, Any]:
        """List every option; None stands for the method's default."""
        defaults = dict.fromkeys(get_option_fields()) | MethodOptions().model_dump()
        fields = {name: value for name, value in self if name != "options"}
        return defaults | fields | self.options

    @property
    def posterior_methods(self) -> list[str]:
        """The selected methods that share one posterior."""
        return [name for name in self.methods if get_method(name).posterior_estimate]

    def split_windows(self) -> dict[str, Self]:
        """Return the table of each window. That of ``tmin`` and ``tmax`` has an empty name."""
        limits: dict[str, tuple] = {}
        if not self.windows or self.tmin is not None:
            limits[""] = self.tmin, self.tmax
        return {
            name: self.model_copy(update={"tmin": tmin, "tmax": tmax, "windows": {}})
            for name, (tmin, tmax) in (limits | self.windows).items()
        }

    def iter_paths(self) -> Iterator[tuple[str, Path]]:
        """Yield each option that names a file, with its path."""
        return ((name, value) for name, value in self.options.items() if isinstance(value, Path))

    def load_options(self) -> dict[str, Any]:
        """Return the options that the table sets, with array files read."""
        arrays = {name: _read_array(name, path) for name, path in self.iter_paths()}
        return {"tmin": self.tmin, "tmax": self.tmax, "rng": self.rng} | self.options | arrays

    def make_method_options(self, name: str) -> MethodOptions:
        """Return the validated options of one method, without those that it does not use."""
        method, options = get_method(name), self.load_options()
        fields = method.options_model.model_fields
        return method.validate_options({key: options[key] for key in options if key in fields})

    def find_window_error(self, start: float, stop: float, tolerance: float = 0) -> str | None:
        """Return an error message if a window is not within ``start`` to ``stop`` seconds."""
        for name, config in self.split_windows().items():
            limits = [limit for limit in (config.tmin, config.tmax) if limit is not None]
            if not all(start - tolerance <= limit <= stop + tolerance for limit in limits):
                return (
                    f"The inverse window{f' {name!r}' * bool(name)}, {config.tmin} to "
                    f"{config.tmax} s, is not within the epoch; set tmin and tmax in seconds, from "
                    f"{start:.4g} to {stop:.4g}."
                )
        return None
