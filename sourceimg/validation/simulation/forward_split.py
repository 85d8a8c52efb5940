"""Split one forward model into disjoint inversion and simulation locations."""

import mne
import numpy as np

from ..._utils.docs import fill_doc
from ...bayes.checks import check_count
from ...head.anatomy.point_sampling import sample_farthest_points
from ...head.anatomy.source_space import select_vertices
from ...head.forward import assemble_forward
from ...inverse.orientation import is_fixed
from .sources import get_head_frame_gain


@fill_doc
def hold_out(forward: mne.Forward, n_locations: int) -> tuple[mne.Forward, mne.Forward]:
    """Split ``forward`` into evenly spaced inversion locations and held-out simulation locations.

    The distance from a true source to the nearest inversion location is at least the spacing of
    ``forward``, so a coarse forward model overestimates localization errors.

    Parameters
    ----------
    %(forward)s
    n_locations : int
        The number of inversion locations.

    Returns
    -------
    inversion, simulation : mne.Forward
        The forward solutions on the selected locations, and on the others.
    """
    check_count(n_locations=n_locations)
    if n_locations >= forward["nsource"]:
        raise ValueError(
            f"n_locations ({n_locations}) must be less than the number of locations in forward "
            f"({forward['nsource']}), so that some remain for simulation."
        )
    mask = np.zeros(forward["nsource"], bool)
    mask[sample_farthest_points(np.array(forward["source_rr"], float), n_locations)] = True
    return _restrict_forward(forward, mask), _restrict_forward(forward, ~mask)


def _restrict_forward(forward: mne.Forward, mask: np.ndarray) -> mne.Forward:
    by_space = np.split(mask, np.cumsum([space["nuse"] for space in forward["src"]])[:-1])
    src = mne.SourceSpaces(list(map(select_vertices, forward["src"], by_space, strict=True)))
    gain = get_head_frame_gain(forward)[:, mask].reshape(forward["nchan"], -1)
    names, info = forward["sol"]["row_names"], forward["info"]
    part = assemble_forward(gain, names, src, info, forward["mri_head_t"])
    if is_fixed(forward):
        part["source_nn"] = forward["source_nn"][mask]
    return part
