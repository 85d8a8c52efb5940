"""EEG re-referencing and CTF gradient compensation."""

from collections.abc import Sequence

import mne
import numpy as np

from ..._utils.docs import fill_doc
from ..channel_names import find_channels
from ..data_access import InstanceT, transform_data
from .projectors import apply_projectors, is_average_reference


@fill_doc
def set_reference(inst: InstanceT, reference: str | Sequence[str] = "average") -> InstanceT:
    """Re-reference the good EEG channels.

    The projectors in ``inst.info`` are applied too. Source estimates do not depend on `reference`.

    Parameters
    ----------
    %(inst_in_place)s
    reference : "average" | str | sequence of str
        The common average, or the channels whose mean is the reference.

    Returns
    -------
    inst : mne.io.Raw | mne.Epochs | mne.Evoked
        The same object.
    """
    if not len(eeg := mne.pick_types(inst.info, eeg=True)):
        return apply_projectors(inst)
    others = [proj for proj in inst.info["projs"] if not is_average_reference(proj)]
    if reference == "average":
        inst.info = mne.Info({**inst.info, "projs": others})
        inst.set_eeg_reference(projection=True, ch_type="eeg", verbose="error")
        return apply_projectors(inst)

    names = find_channels([reference] if isinstance(reference, str) else reference, inst.ch_names)
    if not names:
        raise ValueError("The reference is empty; give 'average' or the names of EEG channels.")
    if invalid := [name for name in names if inst.ch_names.index(name) not in eeg]:
        raise ValueError(f"The reference {invalid[0]} is bad or not EEG; choose another reference.")
    if not isinstance(inst, mne.Evoked):
        inst.load_data()
    inst.info = mne.Info({**inst.info, "projs": []})  # inactive ones block set_eeg_reference
    return apply_projectors(inst.set_eeg_reference(names, ch_type="eeg", verbose="error"), others)


@fill_doc
def set_compensation(inst: InstanceT, grade: int) -> InstanceT:
    """Set the gradient compensation of CTF data.

    Unlike ``raw.apply_gradient_compensation``, it also accepts Epochs and Evoked.

    Parameters
    ----------
    %(inst_in_place)s
    grade : int
        From 0 to 3.

    Returns
    -------
    inst : mne.io.Raw | mne.Epochs | mne.Evoked
        The same object.
    """
    if inst.compensation_grade == grade:
        return inst
    if not inst.info["comps"]:
        raise ValueError(
            f"The data have no compensation coefficients to reach grade {grade}; they need to be "
            "CTF data with their reference channels."
        )
    if isinstance(inst, mne.io.BaseRaw) and not inst.preload:
        return inst.apply_gradient_compensation(grade, verbose="error")
    unit = np.eye(len(inst.ch_names))
    identity = mne.io.RawArray(unit.copy(), inst.info, verbose="error")
    change = identity.apply_gradient_compensation(grade, verbose="error").get_data() - unit
    rows, references = change.any(axis=1), change.any(axis=0)
    weights = change[np.ix_(rows, references)]

    def compensate_chunk(data: np.ndarray) -> np.ndarray:
        data[rows] += weights @ data[references]
        return data

    transform_data(inst, compensate_chunk)
    inst.info = identity.info
    return inst
