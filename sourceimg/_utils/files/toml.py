"""Read TOML files into validated pydantic models, with one-sentence error messages."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from ..spelling import find_closest_match
from .text import check_text_size


class StrictTable(BaseModel):
    """An immutable TOML table that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            check_keys(table, cls.model_fields)
        return table


def check_keys(table: dict[str, Any], known: Collection[str]) -> None:
    """Reject a key of ``table`` that is not in ``known``, and suggest the closest match."""
    for key in table:
        if key not in known:
            raise ValueError(
                f"Unknown key {key!r}; the closest of {', '.join(known)} is "
                f"{find_closest_match(key, known)!r}."
            )


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist or is not a file; expected a TOML file.")
    check_text_size(path)
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; give a TOML file saved as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f"{path} is not valid TOML: {error}; use straight quotes for strings, / in paths and "
            "a decimal point in numbers, and remove no-break spaces."
        ) from error


def validate_table[T: StrictTable](
    model: type[T], content: dict[str, Any], origin: Path | str, context: Any = None
) -> T:
    """Validate ``content`` against ``model``; errors name ``origin`` and the key."""
    try:
        return model.model_validate(content, context=context)
    except ValidationError as error:
        details = error.errors()[0]
        key = ".".join(part for part in details["loc"] if isinstance(part, str))
        if details["type"] == "missing":
            message = "This key is required."
        elif details["type"] == "value_error":
            message = str(details["ctx"]["error"])
        else:
            message = f"{details['msg']}, not {details['input']!r}."
        raise ValueError(f"{origin}{', ' if key else ''}{key}: {message}") from error
