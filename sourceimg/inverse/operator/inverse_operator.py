"""Apply a linear inverse method to MNE's data objects, covariances and cross-spectra."""

from dataclasses import dataclass, replace
from pathlib import Path

import mne
import numpy as np
from mne.time_frequency import CrossSpectralDensity

from ..._utils.checks import check_type
from ..._utils.docs import fill_doc
from ..._utils.memory import check_memory
from ..._utils.parallel import thread_pool
from ...sensors.data_access import Instance
from ...sensors.noise.whitening import get_covariance_matrix
from ...sensors.preprocessing.channel_selection import (
    check_same_channels,
    select_covariance_channels,
)
from ...sensors.spectra import (
    BandSpectrum,
    DataWindow,
    choose_segment_length,
    compute_segment_spectra,
)
from ..solution_space import AnySourceEstimate
from .connectivity import DEFAULT_MEASURE, compute_connectivity_matrices
from .kernel import FactoredKernel
from .labels import (
    DEFAULT_ATLAS,
    Label,
    Labels,
    find_label_indices,
    make_label_kernel,
)
from .schema import OPERATOR_FORMAT, OPERATOR_RECORD, ROOT_NAME

BATCH_SAMPLES = 500
# Label time courses with more values than this (0.5 GB in double) are returned in single precision.
MAX_DOUBLE_VALUES = 62_500_000


def convert_to_covariances(matrices: mne.Covariance | CrossSpectralDensity) -> list[mne.Covariance]:
    """Return a covariance, or the real part of a cross-spectrum at each frequency."""
    if isinstance(matrices, mne.Covariance):
        return [matrices]
    names, projectors = matrices.ch_names, matrices.projs
    return [
        mne.Covariance(
            matrices.get_data(index=index).real, names, [], projectors, 1, verbose="error"
        )
        for index in range(len(matrices))
    ]


@dataclass(frozen=True, eq=False, repr=False)
class InverseOperator(FactoredKernel):
    """A linear map from sensor data to sources; the result of `sourceimg.make_inverse_operator`.

    Attributes
    ----------
    info : mne.Info
        The channels that it is applied to.
    method : str
        The name of the inverse method.
    is_noise_normalized : bool
        Whether the estimate of an average is multiplied by the root of its ``nave``.
    warnings : tuple of Warning
        The failed quality checks. They are not saved.
    """

    method: str = ""
    is_noise_normalized: bool = False
    warnings: tuple[Warning, ...] = ()

    def __repr__(self) -> str:
        sizes = f"{len(self.info.ch_names)} channels, {len(self.blocks)} locations"
        return f"<InverseOperator | {self.method}, {sizes}>"

    def _open_window(self, inst: Instance, tmin: float | None, tmax: float | None) -> DataWindow:
        check_type("inst", inst, Instance.__value__, "an mne.Evoked, mne.Epochs or mne.io.Raw")
        check_same_channels(inst.info, self.info, self.projector)
        return DataWindow.from_instance(inst, self.info.ch_names, tmin, tmax)

    def _get_scale(self, inst: Instance) -> float:
        return inst.nave**0.5 if self.is_noise_normalized and isinstance(inst, mne.Evoked) else 1.0

    def _select_label(self, label: Label | None) -> InverseOperator:
        if label is None:
            return self
        ((_, indices),) = find_label_indices(self.space, [label], DEFAULT_ATLAS)
        space = self.space.select_locations(indices)
        return replace(self, space=space, axes=self.axes[indices], blocks=self.blocks[indices])

    def _apply_to_covariances(
        self, matrices: mne.Covariance | CrossSpectralDensity, pick_ori: str | None
    ) -> AnySourceEstimate:
        names, powers = self.info.ch_names, []
        for covariance in convert_to_covariances(matrices):
            good = select_covariance_channels(names, covariance)
            bads = [name for name in names if name not in good]
            info = mne.Info({**self.info, "projs": covariance["projs"], "bads": bads})
            check_same_channels(info, self.info, self.projector)
            powers.append(self.compute_power(get_covariance_matrix(covariance, names), pick_ori))
        return self.space.make_estimate(np.column_stack(powers), 0.0, 1.0)

    @fill_doc
    @thread_pool()
    def apply(
        self,
        inst: Instance | mne.Covariance | CrossSpectralDensity,
        pick_ori: str | None = None,
        *,
        label: Label | None = None,
        tmin: float | None = None,
        tmax: float | None = None,
    ) -> AnySourceEstimate | list[AnySourceEstimate]:
        """Estimate the sources of sensor data, or their power from a covariance or cross-spectrum.

        Parameters
        ----------
        inst : mne.Evoked | mne.Epochs | mne.io.Raw | mne.Covariance | CrossSpectralDensity
            With the operator's channels, and no other SSP projectors applied.
        %(pick_ori)s
        label : mne.Label | str | None
            A label or a region of ``"aparc"`` to restrict the estimate to.
        %(tmin_tmax)s

        Returns
        -------
        estimate : source estimate | list of source estimate
            One for each epoch of epochs. That of a cross-spectrum has a column per frequency.
        """
        operator = self._select_label(label)
        if isinstance(inst, mne.Covariance | CrossSpectralDensity):
            if (tmin, tmax) != (None, None):
                raise ValueError("tmin and tmax must be None for a covariance or a cross-spectrum.")
            return operator._apply_to_covariances(inst, pick_ori)
        window, space = self._open_window(inst, tmin, tmax), operator.space
        space.check_pick_ori(pick_ori)
        shape = (len(space.positions), *([3] if pick_ori == "vector" else []), window.n_times)
        remedy = "pass a label, tmin and tmax, or use extract_label_time_courses"
        check_memory(8.0 * window.n_trials * np.prod(shape, dtype=float), "The estimate", remedy)
        values = [np.empty(shape) for _ in range(window.n_trials)]
        for trial, samples, data in window.iter_chunks(BATCH_SAMPLES):
            vectors = operator.compute_vectors(self._get_scale(inst) * data)
            values[trial][..., samples] = space.pick_orientation(vectors, pick_ori)
        time_axis = inst.times[window.start], 1 / window.sfreq
        estimates = [space.make_estimate(trial_values, *time_axis) for trial_values in values]
        return estimates if isinstance(inst, mne.BaseEpochs) else estimates[0]

    @fill_doc
    @thread_pool()
    def compute_band_power(
        self,
        inst: Instance,
        fmin: float,
        fmax: float,
        *,
        pick_ori: str | None = None,
        label: Label | None = None,
        tmin: float | None = None,
        tmax: float | None = None,
    ) -> AnySourceEstimate:
        """Estimate each location's power in a frequency band.

        Parameters
        ----------
        %(inst)s
        %(fmin_fmax)s
        pick_ori : None | "normal"
            ``None`` sums the power over orientations.
        label : mne.Label | str | None
            As in `apply`.
        %(tmin_tmax)s

        Returns
        -------
        power : source estimate
            One sample: the variance of the band-limited estimate, in the square of its unit.
        """
        operator, window = self._select_label(label), self._open_window(inst, tmin, tmax)
        spectrum = BandSpectrum.from_window(
            window, fmin, fmax, choose_segment_length(fmin, fmax, window)
        )
        power = operator.compute_power(self._get_scale(inst) ** 2 * spectrum.matrix.real, pick_ori)
        return operator.space.make_estimate(power[:, None], 0.0, 1.0)

    @fill_doc
    def get_label_names(self, labels: Labels, *, atlas: str = DEFAULT_ATLAS) -> list[str]:
        """Return the name of each row of `extract_label_time_courses`.

        Parameters
        ----------
        %(labels)s
        %(atlas)s

        Returns
        -------
        names : list of str
            In the order of the rows.
        """
        return [name for name, _ in find_label_indices(self.space, labels, atlas)]

    @fill_doc
    @thread_pool()
    def extract_label_time_courses(
        self,
        inst: Instance,
        labels: Labels,
        *,
        atlas: str = DEFAULT_ATLAS,
        tmin: float | None = None,
        tmax: float | None = None,
    ) -> np.ndarray:
        """Compute one signed time course per label, without forming those of the locations.

        On the cortex it equals MNE's ``"mean_flip"`` of the normal component. In a volume it is
        the label's mean current along its direction of largest variance in ``inst``.

        Parameters
        ----------
        %(inst)s
        %(labels)s
        %(atlas)s
        %(tmin_tmax)s

        Returns
        -------
        time_courses : array, shape (n_labels, n_times) | (n_epochs, n_labels, n_times)
            In single precision if double precision would exceed 0.5 GB.
        """
        window = self._open_window(inst, tmin, tmax)
        kernel = self._get_scale(inst) * make_label_kernel(self, labels, atlas, window)
        shape = window.n_trials, len(kernel), window.n_times
        values = np.empty(shape, np.float32 if np.prod(shape) > MAX_DOUBLE_VALUES else float)
        for trial, samples, data in window.iter_chunks():
            values[trial, :, samples] = kernel @ data
        return values if isinstance(inst, mne.BaseEpochs) else values[0]

    def _extract_segments(
        self,
        inst: Instance,
        labels: Labels,
        atlas: str,
        band: tuple[float, float],
        *times: float | None,
    ) -> np.ndarray:
        window = self._open_window(inst, *times)
        n_times = choose_segment_length(*band, window)
        kernel = self._get_scale(inst) * make_label_kernel(self, labels, atlas, window)
        return np.array([kernel @ data for data in window.iter_segments(n_times)])

    @fill_doc
    @thread_pool()
    def compute_label_spectra(
        self,
        inst: Instance,
        labels: Labels,
        fmin: float,
        fmax: float,
        *,
        atlas: str = DEFAULT_ATLAS,
        tmin: float | None = None,
        tmax: float | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Estimate the power spectral density of each label's time course, by Welch's method.

        Parameters
        ----------
        %(inst)s
        %(labels)s
        %(fmin_fmax)s
        %(atlas)s
        %(tmin_tmax)s

        Returns
        -------
        spectra : array, shape (n_labels, n_frequencies)
            In the square of the estimate's unit, per Hz.
        frequencies : array, shape (n_frequencies,)
            In Hz.
        """
        segments = self._extract_segments(inst, labels, atlas, (fmin, fmax), tmin, tmax)
        return compute_segment_spectra(segments, inst.info["sfreq"], fmin, fmax)

    @fill_doc
    @thread_pool()
    def compute_connectivity(
        self,
        inst: Instance,
        labels: Labels,
        fmin: float,
        fmax: float,
        *,
        measure: str = DEFAULT_MEASURE,
        atlas: str = DEFAULT_ATLAS,
        tmin: float | None = None,
        tmax: float | None = None,
    ) -> np.ndarray:
        """Estimate the connectivity between label time courses with ``mne-connectivity``.

        Parameters
        ----------
        %(inst)s
        %(labels)s
        %(fmin_fmax)s
        measure : str
            ``"wpli2_debiased"``, ``"wpli"``, ``"pli"``, ``"imcoh"`` (its absolute value) and
            ``"ciplv"`` ignore the zero-lag coupling that leakage produces; ``"coh"`` and
            ``"plv"`` do not.
        %(atlas)s
        %(tmin_tmax)s

        Returns
        -------
        connectivity : array, shape (n_labels, n_labels)
            The mean over the band; symmetric, with a zero diagonal.
        """
        segments = self._extract_segments(inst, labels, atlas, (fmin, fmax), tmin, tmax)
        sfreq = inst.info["sfreq"]
        return compute_connectivity_matrices(segments, sfreq, [(fmin, fmax)], measure)[0]

    @fill_doc
    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the operator to one HDF5 file, which `sourceimg.read_inverse_operator` reads.

        Parameters
        ----------
        %(overwrite)s
        """
        with OPERATOR_FORMAT.create_file(path, overwrite) as file:
            OPERATOR_FORMAT.write_record(file, ROOT_NAME, OPERATOR_RECORD, self)
