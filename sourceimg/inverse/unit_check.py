"""Check the units of data and gain by the dipole moment that would explain the data."""

import mne
import numpy as np

# In A·m: the moment equivalent to single-trial noise, and a bound above any epileptic spike.
_TYPICAL_MOMENT, _MAX_MOMENT = 1e-7, 1e-5
# Sensor types of one recording differ by a factor of ten or so.
_MAX_RATIO = 300
_SAMPLED_COLUMNS = 100
# Of a standard normal variable.
_MEDIAN_SQUARE = 0.455


def check_units(evoked: mne.Evoked, forward: mne.Forward, noise_cov: mne.Covariance) -> str | None:
    """Raise for units that distort the sources; return a message for units that only scale them."""
    names, stored = evoked.ch_names, forward["sol"]["data"]
    rows = mne.pick_channels(forward["sol"]["row_names"], names, ordered=True, verbose="error")
    gain = stored[rows, :: max(stored.shape[1] // _SAMPLED_COLUMNS, 1)].astype(float)
    nominal = noise_cov.data if noise_cov["diag"] else np.diag(noise_cov.data)
    nominal = nominal[mne.pick_channels(noise_cov.ch_names, names, ordered=True)]
    samples = evoked.data[:, :: max(len(evoked.times) // _SAMPLED_COLUMNS, 1)]
    # Medians ignore DC offsets and brief artefacts, such as those of a stimulator.
    offsets = np.median(samples, axis=1, keepdims=True) if samples.shape[1] > 1 else 0
    observed = np.median((samples - offsets) ** 2, axis=1) / _MEDIAN_SQUARE
    types, moments, smallest = np.array(evoked.get_channel_types()), {}, np.inf
    for kind in np.unique(types):
        is_type = types == kind
        data, noise = np.median(observed[is_type]), np.median(nominal[is_type])
        unit = np.mean(gain[is_type] ** 2)
        if data > 0 and noise > 0 and unit > 0:
            moments[kind] = np.sqrt(max(data, min(noise, evoked.nave * data)) / unit)
            smallest = min(smallest, np.sqrt(noise / unit), moments[kind])
    if not (invalid_types := [kind for kind, moment in moments.items() if moment > _MAX_MOMENT]):
        return None
    largest = max(moments.values())
    factor = float(f"{largest / _TYPICAL_MOMENT:.0e}")
    cause = (
        f"The {' and '.join(invalid_types)} data are about {factor:,.0f} times as large as "
        "a brain's in this forward model"
    )
    remedy = (
        "check that they are in V, T and T/m, not µV, mV or fT, and that an imported gain is for "
        "1 A·m."
    )
    if largest > _MAX_RATIO * smallest:
        raise ValueError(f"{cause}, unlike noise_cov or the other sensors; {remedy}")
    return f"{cause}. Unless they are that noisy, the currents will not be in A·m; {remedy}"
