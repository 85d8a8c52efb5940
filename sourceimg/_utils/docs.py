"""Shared numpydoc parameter entries, inserted into docstrings by `fill_doc`."""

import re
from collections.abc import Callable
from textwrap import indent

DOC_ENTRIES = {
    "evoked": """
evoked : mne.Evoked | mne.Epochs
    The data, uncropped: the baseline and the trials are used to check the noise. The good MEG and
    EEG channels that ``forward`` has are used. EEG may have any common reference.""",
    "inst": """
inst : mne.Evoked | mne.Epochs | mne.io.Raw
    The data, which need not be in memory. Spectra leave out the segments of raw data that are
    annotated as bad.""",
    "fmin_fmax": """
fmin, fmax : float
    The edges of the frequency band, in Hz.""",
    "labels": """
labels : str | mne.Label | list of (str | mne.Label)
    Labels, names of regions such as ``"precentral-lh"``, or the name of an atlas such as
    ``"aparc"``, which stands for its regions that contain a location, sorted by name.""",
    "forward": """
forward : mne.Forward
    The forward solution, in the head frame, on any kind of source space.""",
    "noise_cov": """
noise_cov : mne.Covariance | None
    The single-trial noise covariance. For epochs, ``None`` estimates it from times before zero.""",
    "tmin_tmax": """
tmin, tmax : float | None
    The time window in seconds, as in ``evoked.crop``. ``None`` is the first or last sample.""",
    "loose": """
loose : float | dict | "auto"
    The orientation constraint, from 0 (fixed) to 1 (free), or a dict of such values for
    ``"surface"``, ``"volume"`` and ``"discrete"``. ``"auto"`` is 0.2 on a subject's cortex, 1 on
    the template and in a volume, and 0 if ``forward`` has fixed orientations.""",
    "pick_ori": """
pick_ori : None | "normal" | "vector"
    ``None`` returns the magnitude, or the signed value for fixed orientations; ``"normal"`` the
    component along the source normal; ``"vector"`` the three components in the head frame.""",
    "rank": """
rank : None | "info" | "full" | dict
    The rank of the noise covariance. ``None`` estimates it from the data, the covariance and the
    measurement info; ``"info"`` takes it from the measurement info; ``"full"`` keeps every nonzero
    eigenvalue; a dict such as ``{"eeg": 50}`` sets it per channel type.""",
    "anatomy": """
subject, subjects_dir : str, path-like | None
    The FreeSurfer anatomy. They are not needed for the template, or if sourceimg computed the
    forward solution.""",
    "plot_selection": """
time : float | None
    In seconds. ``None`` shows every location at its own peak.
threshold : float | None
    The fraction of the maximum below which values are hidden. ``None`` is 0.1, or higher if too
    many locations would be visible.
truth : array, shape (n, 3) | None
    True positions to mark, in the head frame, in metres.""",
    "plot_options": """
show : bool
    Whether to open a window, if there is a display and this is not a notebook.
**options
    ``cmap``: a Matplotlib colormap or its name. ``vlim``: the colour limits ``(low, high)`` or
    ``(-high, high)`` in the displayed unit, or ``"shared"`` for one scale in all panels. ``unit``:
    ``"Am"``, ``"µAm"``, ``"nAm"`` or ``"pAm"`` for currents in A·m, or any other label for unscaled
    values. ``views``: names such as ``"lateral"``, ``"medial"`` and ``"dorsal"``. ``size``,
    ``dpi``: the figure's width and height in inches, and its resolution. ``axes``: a Matplotlib
    axes to draw into, instead of opening a window.""",
    "rng": """
rng : int | numpy.random.Generator | None
    The random seed. The same value gives the same result for any ``n_jobs``.""",
    "n_jobs": """
n_jobs : int | None
    The number of threads. ``None`` uses all cores; negative values count back from all.""",
    "alpha_beta": """
alpha, beta : float | None
    The shape and scale of the inverse-gamma hyperprior on each source variance, with ``beta`` in
    (A·m)². Either selects that hyperprior in place of the default model's.""",
    "weights": """
weights : array, shape (n_locations,) | None
    The relative prior probability that each location is active. Zero excludes a location.""",
    "extent": """
extent : bool
    Whether to require a cortical source space, on which every source has an area. With an
    explicit hyperprior or sampler it also spreads the posterior mean over the sources' patches.""",
    "calibrate": """
calibrate : bool
    Whether to infer noise and forward-model error in each window. If ``False``, the model is the
    thesis's, and the noise covariance is ``noise_cov / evoked.nave``.""",
    "window": """
window : float | None
    The sliding-window length in seconds. Intervals longer than 1.5 times this length are fitted
    in half-overlapping windows. ``None`` is 256 independent samples, so that a usual epoch is
    one posterior.""",
    "sampler": """
sampler : "auto" | "collapsed" | "gibbs"
    The sampler of the thesis's hyperprior, which naming one selects. ``"gibbs"`` is the thesis's
    blocked Gibbs sampler. ``"auto"`` uses it only if ``alpha`` and ``beta`` make many locations
    active.""",
    "max_steps": """
max_steps : int
    The maximum number of steps of each of the four chains per window, after warm-up.""",
    "overwrite": """
path : path-like
    The file to write.
overwrite : bool
    Whether to replace an existing file.""",
    "level": """
level : float
    The posterior probability, between 0 and 1.""",
    "contrasts": """
contrasts : dict | None
    By name, a pair of conditions for the first minus the second, or a dict of weights.
    ``None`` selects every pair, under names such as ``"a - b"``.""",
    "currents": """
estimate : source estimate
    In A·m, as the MNE class that matches the source space.""",
    "inst_in_place": """
inst : mne.io.Raw | mne.Epochs | mne.Evoked
    The data, which are modified in place.""",
    "points": """
points : array, shape (n_points, 3)
    Positions in the head frame, in metres.""",
    "atlas": """
atlas : str
    The name of a FreeSurfer parcellation, such as ``"aparc"``.""",
    "mesh_arrays": """
unit : "mm" | "cm" | "m"
    The unit of the coordinates.
frame : "mri" | "scanner" | "head"
    Their frame. ``"mri"`` is FreeSurfer's surface coordinates.""",
    "problem": """
problem : InverseProblem
    The operator, data, noise model, prior and bounds.""",
    "start": """
start : array | None
    The initial unknowns. ``None`` selects them automatically.""",
    "mode": """
estimate : Estimate
    The unknowns ``u`` at the mode, their energy, and whether the optimizer converged.""",
    "shape": """
shape : int | tuple of int
    The shape of the unknowns.""",
    "transform": """
transform : Transform
    Maps the unknowns to blocks of features, whose norms are ``t``.""",
    "norms": """
norms : array, shape (..., n_blocks)
    The norm of each block of features.""",
    "conditional_scales": """
size : array
    The coefficient of ``1 / γ`` in the energy: ``tᵖ`` for a block of norm ``t``.
count : float
    The coefficient of ``log γ`` in the energy: the block size divided by ``p``.""",
    "residual_squares": """
squares : array
    The sums of squares of the whitened residuals.
n_data : int
    The number of data values.""",
    "system": """
operator : array | sparse matrix | LinearOperator, shape (n_data, n_unknowns)
    The forward operator.
data : array
    The data, with ``n_data`` values.""",
    "ct_grid": """
size : int
    The image has ``size × size`` pixels.
width : float | None
    The image's side. ``None`` makes it as wide as the beam is on the axis.""",
    "support": """
support : array of int, shape (n_sources,)
    The active locations.""",
    "gain": """
gain : array, shape (n_rows, n_locations) or (n_rows, n_locations, n_orientations)
    The gain matrix, whose columns are normalized first.""",
    "noise_trials": """
n_trials, n_times : int
    The number of trials, and of samples in each.
sfreq : float
    The sampling rate, in Hz.""",
    "lowpass": """
lowpass : float | None
    The low-pass frequency of the noise, in Hz. ``None`` applies no filter.""",
    "estimate_truth": """
estimate, truth : source estimate | Source | TrueSource | mne.Dipole | array | sequence of them
    The estimated and the true sources; see `Amplitudes.of`.
forward : mne.Forward | None
    Required for a source estimate, to look up the positions of its vertices.""",
}


def fill_doc[Function: Callable](function: Function) -> Function:
    """Replace each docstring line ``%(name)s`` by ``DOC_ENTRIES[name]``, at its indentation."""
    if function.__doc__:  # None under python -OO
        function.__doc__ = re.sub(
            r"(?m)^( *)%\((\w+)\)s$",
            lambda match: indent(DOC_ENTRIES[match[2]].lstrip("\n"), match[1]),
            function.__doc__,
        )
    return function
