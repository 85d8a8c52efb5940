"""Non-ASCII text in FIF files, whose channel names are ASCII and whose strings are Latin-1."""

from urllib.parse import quote, unquote

import mne


def escape_text(text: str) -> str:
    """Return `text` in ASCII, with the six-digit character references that MNE decodes."""
    return "".join(c if c.isascii() else f"&#{ord(c):06d};" for c in text)


def escape_channel_names(info: mne.Info) -> mne.Info:
    """Return `info`, or a copy with ASCII channel names such as ``Fp1%C3%A4`` for ``Fp1ä``."""
    mapping = {name: quote(name, safe=" ") for name in info.ch_names if not name.isascii()}
    return _rename_channels(info, mapping) if mapping else info


def unescape_channel_names(info: mne.Info) -> mne.Info:
    """Invert `escape_channel_names`."""
    mapping = {name: unquote(name) for name in info.ch_names if not unquote(name).isascii()}
    return _rename_channels(info, mapping) if mapping else info


def rename_projector_channels(projector: mne.Projection, mapping: dict[str, str]) -> mne.Projection:
    """Return a copy of `projector` in which the channels in `mapping` have their new names."""
    names = [mapping.get(name, name) for name in projector["data"]["col_names"]]
    return mne.Projection(**{**projector, "data": {**projector["data"], "col_names": names}})


def _rename_channels(info: mne.Info, mapping: dict[str, str]) -> mne.Info:
    # MNE renames a projector's channels in place, in a list that copies of `info` share.
    projectors = [rename_projector_channels(projector, mapping) for projector in info["projs"]]
    return mne.Info({**info, "projs": projectors}).copy().rename_channels(mapping)
