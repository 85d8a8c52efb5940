"""The registry of inverse methods, which Python, study files, the CLI and reports all read.

To add a method, write its fit function in ``methods/`` and add an entry to `METHODS`. Fit functions
are imported on first use, so importing this module loads neither MNE nor numba.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic.fields import FieldInfo

from .._utils.spelling import find_closest_match
from .options import (
    BeamformerOptions,
    BlockL1Options,
    HBMOptions,
    LinearOptions,
    MethodOptions,
    WMNEOptions,
)

if TYPE_CHECKING:
    import mne

    from .hbm.posterior import Posterior
    from .problem import EvokedOrEpochs, WhitenedProblem
    from .result import FitResult
    from .solution_space import AnySourceEstimate

DEFAULT_METHOD, DEFAULT_LINEAR_METHOD = "hbm-nm", "sloreta"
POSTERIOR_FIT, POSTERIOR_MEAN, DIPOLE_SCAN = "hbm", "hbm-cm", "dipole-scan"


class Unit(NamedTuple):
    """The axis label of a map, and the factor that converts its values to that unit."""

    label: str
    scale: float = 1.0


CURRENT = Unit("Current (nAm)", 1e9)
# The label and unit of the maps that are methods of `Posterior` but not current estimates.
POSTERIOR_MAPS = {
    "std": ("Posterior SD", CURRENT),
    "probability": ("Probability", Unit("Probability")),
}


@dataclass(frozen=True, kw_only=True)
class InverseMethod:
    """A registry entry.

    Attributes
    ----------
    name, label : str
        The lower-case name that users pass, and the name in figures and tables.
    fit_function : str
        ``"module:function"``. The function takes ``(problem, options)`` and returns a `FitResult`.
    description : str
        The noun phrase for the methods paragraph.
    citations : tuple of str
    options_model : type of MethodOptions
    unit : Unit
    is_default : bool
        Whether a study runs the method if it lists no ``methods``.
    is_linear : bool
        Whether the estimate is linear in the data at fixed regularisation, as group tests require.
    is_noise_normalized : bool
        Whether the values are relative to the noise, and so grow with the number of trials.
    uses_trials : bool
        Whether the fit function takes ``(inst, forward, noise_cov, options, n_jobs)`` instead, to
        model the noise from single trials.
    posterior_estimate : str | None
        The method of `Posterior` that returns the estimate. Such entries share one fit.
    operator_function : str | None
        ``"module:function"`` that builds the method's `InverseOperator` from a `WhitenedForward`
        and its options. With ``uses_trials`` it also takes ``forward, noise_cov, data_cov``.
    """

    name: str
    label: str
    fit_function: str
    description: str
    citations: tuple[str, ...]
    options_model: type[MethodOptions] = MethodOptions
    unit: Unit = CURRENT
    is_default: bool = False
    is_linear: bool = False
    is_noise_normalized: bool = False
    uses_trials: bool = False
    posterior_estimate: str | None = None
    operator_function: str | None = None

    def validate_options(self, options: Mapping[str, Any]) -> MethodOptions:
        """Return the validated options, or raise a `ValueError` that names the invalid one."""
        return split_options([self.name], options)[self.name]

    def _load_fit_function(self) -> Callable[..., "FitResult"]:
        return resolve_name(self.fit_function)

    def fit(
        self,
        inst: "EvokedOrEpochs",
        forward: "mne.Forward",
        noise_cov: "mne.Covariance | None",
        options: MethodOptions,
        n_jobs: int | None = None,
    ) -> "FitResult":
        """Run the method on MNE objects."""
        if self.uses_trials:
            return self._load_fit_function()(inst, forward, noise_cov, options, n_jobs)
        from .._utils.parallel import thread_pool
        from .problem import make_problem

        with thread_pool(n_jobs):
            problem = make_problem(inst, forward, noise_cov, **options.problem_options)
            return self.solve(problem, options)

    def solve(self, problem: "WhitenedProblem", options: MethodOptions) -> "FitResult":
        """Run a method without ``uses_trials`` on a problem that is already whitened."""
        return self._load_fit_function()(problem, options)

    def get_estimate(self, result: "FitResult", pick_ori: str | None = None) -> "AnySourceEstimate":
        """Return this method's source estimate from the result of its fit."""
        if self.posterior_estimate and result.posterior:
            return self.get_posterior_estimate(result.posterior, pick_ori)
        return result.make_estimate(pick_ori)

    def get_posterior_estimate(
        self, posterior: "Posterior", pick_ori: str | None = None
    ) -> "AnySourceEstimate":
        """Return this method's source estimate from a posterior."""
        return getattr(posterior, str(self.posterior_estimate))(pick_ori)


_THESIS = (
    "Lucka F (2014). Bayesian inversion in biomedical imaging. PhD thesis, University of Münster."
)
_make_hbm_method = partial(
    InverseMethod,
    fit_function="sourceimg.inverse.methods.hbm:fit_posterior",
    citations=(
        "Lucka F, Pursiainen S, Burger M, Wolters CH (2012). Hierarchical Bayesian inference for "
        "the EEG inverse problem using realistic FE head models: depth localization and source "
        "separation for focal primary currents. NeuroImage 61(4), 1364–1382.",
        _THESIS,
        "Vehtari A, Gelman A, Simpson D, Carpenter B, Bürkner PC (2021). Rank-normalization, "
        "folding, and localization: an improved R-hat for assessing convergence of MCMC. Bayesian "
        "Analysis 16(2), 667–718.",
    ),
    options_model=HBMOptions,
    is_default=True,
    uses_trials=True,
)
_ENTRIES = (
    _make_hbm_method(
        name=POSTERIOR_MEAN,
        label="HBM posterior mean",
        description="the posterior mean (CM)",
        posterior_estimate="cm",
    ),
    _make_hbm_method(
        name="hbm-nm",
        label="HBM near-mean",
        description="the near-mean estimate (NM)",
        posterior_estimate="nm",
    ),
    _make_hbm_method(
        name="hbm-map",
        label="HBM MAP",
        description="the maximum a posteriori estimate (MAP)",
        posterior_estimate="map",
    ),
    InverseMethod(
        name="sloreta",
        label="sLORETA",
        fit_function="sourceimg.inverse.methods.minimum_norm:fit_sloreta",
        operator_function="sourceimg.inverse.methods.minimum_norm:make_sloreta_operator",
        description="sLORETA (Pascual-Marqui, 2002)",
        citations=(
            "Pascual-Marqui RD (2002). Standardized low-resolution brain electromagnetic "
            "tomography (sLORETA): technical details. Methods and Findings in Experimental and "
            "Clinical Pharmacology 24 Suppl D, 5–12.",
        ),
        options_model=LinearOptions,
        unit=Unit("sLORETA value"),
        is_noise_normalized=True,
        is_default=True,
        is_linear=True,
    ),
    InverseMethod(
        name="mne",
        label="MNE",
        fit_function="sourceimg.inverse.methods.minimum_norm:fit_mne",
        operator_function="sourceimg.inverse.methods.minimum_norm:make_mne_operator",
        description="the minimum-norm estimate (Hämäläinen and Ilmoniemi, 1994)",
        citations=(
            "Hämäläinen MS, Ilmoniemi RJ (1994). Interpreting magnetic fields of the brain: "
            "minimum norm estimates. Medical & Biological Engineering & Computing 32(1), 35–42.",
        ),
        options_model=LinearOptions,
        is_default=True,
        is_linear=True,
    ),
    InverseMethod(
        name="wmne",
        label="WMNE",
        fit_function="sourceimg.inverse.methods.minimum_norm:fit_wmne",
        operator_function="sourceimg.inverse.methods.minimum_norm:make_wmne_operator",
        description="a depth-weighted minimum-norm estimate (Lucka, 2014)",
        citations=(_THESIS,),
        options_model=WMNEOptions,
        is_default=True,
        is_linear=True,
    ),
    InverseMethod(
        name="dspm",
        label="dSPM",
        fit_function="sourceimg.inverse.methods.dspm:fit_dspm",
        operator_function="sourceimg.inverse.methods.dspm:make_dspm_operator",
        description="dSPM without depth weighting (Dale et al., 2000)",
        citations=(
            "Dale AM, Liu AK, Fischl BR, et al. (2000). Dynamic statistical parametric mapping: "
            "combining fMRI and MEG for high-resolution imaging of cortical activity. Neuron "
            "26(1), 55–67.",
        ),
        options_model=LinearOptions,
        unit=Unit("dSPM value"),
        is_noise_normalized=True,
        is_linear=True,
    ),
    InverseMethod(
        name="eloreta",
        label="eLORETA",
        fit_function="sourceimg.inverse.methods.eloreta:fit_eloreta",
        operator_function="sourceimg.inverse.methods.eloreta:make_eloreta_operator",
        description="eLORETA (Pascual-Marqui et al., 2011)",
        citations=(
            "Pascual-Marqui RD, Lehmann D, Koukkou M, et al. (2011). Assessing interactions in the "
            "brain with exact low-resolution electromagnetic tomography. Philosophical "
            "Transactions of the Royal Society A 369(1952), 3768–3784.",
        ),
        options_model=LinearOptions,
        is_linear=True,
    ),
    InverseMethod(
        name="lcmv",
        label="LCMV",
        fit_function="sourceimg.inverse.methods.beamformer:fit_lcmv",
        operator_function="sourceimg.inverse.methods.beamformer:make_beamformer",
        description="an LCMV beamformer (Van Veen et al., 1997)",
        citations=(
            "Van Veen BD, van Drongelen W, Yuchtman M, Suzuki A (1997). Localization of brain "
            "electrical activity via linearly constrained minimum variance spatial filtering. IEEE "
            "Transactions on Biomedical Engineering 44(9), 867–880.",
        ),
        options_model=BeamformerOptions,
        unit=Unit("LCMV value"),
        uses_trials=True,
    ),
    InverseMethod(
        name="block-l1",
        label="Block-L1",
        fit_function="sourceimg.inverse.methods.block_l1:fit_block_l1",
        description="a block-L1 estimate (Lucka, 2014)",
        citations=(_THESIS,),
        options_model=BlockL1Options,
    ),
    InverseMethod(
        name=DIPOLE_SCAN,
        label="Dipole scan",
        fit_function="sourceimg.inverse.methods.dipole_scan:fit_dipole_scan",
        description="a single-dipole scan (Lucka, 2014)",
        citations=(_THESIS,),
        unit=Unit("Goodness of fit (%)"),
        is_default=True,
    ),
)
METHODS = {method.name: method for method in _ENTRIES}


# DICS needs a frequency band, so it is only an operator and no method of `localize`.
_DICS = replace(
    METHODS["lcmv"],
    name="dics",
    label="DICS",
    operator_function="sourceimg.inverse.methods.beamformer:make_dics_operator",
    description="a DICS beamformer (Gross et al., 2001)",
    citations=(
        "Gross J, Kujala J, Hämäläinen M, Timmermann L, Schnitzler A, Salmelin R (2001). Dynamic "
        "imaging of coherent sources: studying neural interactions in the human brain. PNAS "
        "98(2), 694–699.",
    ),
    unit=Unit("DICS value"),
)


def get_method(name: str, methods: Mapping[str, InverseMethod] = METHODS) -> InverseMethod:
    """Return the registry entry of a method name, in any letter case."""
    if (key := str(name).lower()) not in methods:
        raise ValueError(
            f"There is no method {name!r} (did you mean {find_closest_match(key, methods)!r}?); "
            f"choose one of {', '.join(methods)}."
        )
    return methods[key]


def get_operator_method(name: str) -> InverseMethod:
    """Return the entry of a method that has an inverse operator."""
    entries = (*METHODS.values(), _DICS)
    return get_method(name, {entry.name: entry for entry in entries if entry.operator_function})


def get_option_fields() -> dict[str, FieldInfo]:
    """Return the field of every option of any method."""
    models = (method.options_model for method in METHODS.values())
    return {name: field for model in models for name, field in model.model_fields.items()}


def split_options(names: Iterable[str], options: Mapping[str, Any]) -> dict[str, MethodOptions]:
    """Validate one set of options for several methods, and return each method's options.

    An option that none of the methods uses raises a `ValueError`. The exception is ``rng``, which
    deterministic methods ignore. ``None`` selects the default of a method-specific option.
    """
    methods, fields = [get_method(name) for name in names], get_option_fields()
    for name, value in options.items():
        if name not in fields:
            raise ValueError(
                f"Unknown option {name!r}; did you mean {find_closest_match(name, fields)!r}?"
            )
        users = [key for key, entry in METHODS.items() if name in entry.options_model.model_fields]
        if value is not None and name != "rng" and all(m.name not in users for m in methods):
            raise ValueError(
                f"Option {name!r} is not used by {', '.join(m.name for m in methods)}; remove it, "
                f"or choose a method that uses it: {', '.join(users)}."
            )
    options = {
        name: value
        for name, value in options.items()
        if value is not None or name in MethodOptions.model_fields
    }
    return {method.name: method.options_model.from_mapping(options) for method in methods}
