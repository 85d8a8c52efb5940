"""The methods paragraph of a report, generated from the method registry."""

import math
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from platform import python_version
from typing import TYPE_CHECKING, Any

from ..inverse.hbm.posterior import Posterior
from ..inverse.options import HBMOptions, MethodOptions
from ..inverse.registry import METHODS, POSTERIOR_MEAN, InverseMethod
from .data import ConditionReportData, ReportSection

if TYPE_CHECKING:
    from ..analysis.conditions.result import ConditionsResult

_MNE_PYTHON = (
    "Gramfort A, Luessi M, Larson E, et al. (2013). MEG and EEG data analysis with MNE-Python. "
    "Frontiers in Neuroscience 7, 267."
)


def describe_window(condition: ConditionReportData) -> str:
    """Describe the analysis window, as in "from 80 to 120 ms"."""
    start, stop = 1e3 * condition.times[[0, -1]]
    return f"at {start:z.0f} ms" if start == stop else f"from {start:z.0f} to {stop:z.0f} ms"


def describe_trial_counts(counts: Mapping[str, float]) -> str:
    """Describe several conditions, as in "40 trials of “rare” and 160 trials of “frequent”"."""
    return join_phrases([f"{count:g} trials of “{name}”" for name, count in counts.items()])


def describe_trials(condition: ConditionReportData) -> str:
    """Describe the number of averaged trials, as in "55 of 60 trials"."""
    if condition.trial_counts:
        return describe_trial_counts(condition.trial_counts)
    nave, n_trials = condition.evoked.nave, sum("IGNORED" not in log for log in condition.drop_log)
    if nave != int(nave):
        return f"an effective number of {nave:.1f} trials"
    if n_trials > nave > 1:
        return f"{nave:.0f} of {n_trials} trials"
    return f"{nave:.0f} trials" if nave > 1 else "nave = 1"


def describe_averages(conditions: Mapping[str, ConditionReportData]) -> ReportSection:
    """State each condition's number of trials."""
    counts = [
        f"{describe_trials(entry)} for “{name}”"
        for name, entry in conditions.items()
        if entry.evoked.nave != 1  # the value of files that record no number
    ]
    text = f"The evoked responses comprised {join_phrases(counts)}." if counts else ""
    return ReportSection("Trials", methods=text)


def describe_software() -> ReportSection:
    """Cite the software and its versions."""
    methods = (
        f"The analysis used sourceimg {version('sourceimg')} and MNE-Python {version('mne')} "
        f"(Gramfort et al., 2013), with Python {python_version()}, NumPy {version('numpy')} and "
        f"SciPy {version('scipy')}."
    )
    return ReportSection("Software", methods=methods, references=[_MNE_PYTHON])


def describe_inverse_methods(conditions: Sequence[ConditionReportData]) -> list[ReportSection]:
    """Describe the inverse methods, which must be the same for all ``conditions``."""
    if not conditions:
        return []
    first = conditions[0]
    windows = join_phrases(list(dict.fromkeys(map(describe_window, conditions))))
    text = f"Sources were estimated {windows} at {len(first.positions):,} source locations."
    if "loose" in first.settings:
        text += f" {_describe_orientations(first.settings['loose'])}"
    sections = [ReportSection("Window", methods=text)]
    methods = [METHODS[name.lower()] for name in first.maps if name.lower() in METHODS]
    if posteriors := [condition.posterior for condition in conditions if condition.posterior]:
        sections.append(_describe_hbm(posteriors, [m for m in methods if m.posterior_estimate]))
    if others := [method for method in methods if not method.posterior_estimate]:
        prefix = "For comparison, maps" if posteriors else "Maps"
        sentences = [f"{prefix} were computed with {_join_descriptions(others)}."]
        for method in others:
            sentences += _describe_options(method, first.settings)
        text = " ".join(dict.fromkeys(sentences))
        citations = [citation for method in others for citation in method.citations]
        sections.append(ReportSection("Other methods", methods=text, references=citations))
    return sections


def _describe_options(method: InverseMethod, settings: Mapping[str, Any]) -> list[str]:
    """Describe the method-specific options, unless ``settings`` records none of them."""
    names = method.options_model.model_fields.keys() - MethodOptions.model_fields.keys()
    options = {name: settings[name] for name in names if name in settings}
    return method.validate_options(options).describe() if options else []


def _describe_orientations(loose: float) -> str:
    if loose == 1:
        return "The orientation of the currents was free."
    if loose == 0:
        return "Currents were fixed along the normals of the source surface."
    return f"Currents were loosely constrained to the source surface's normals (loose = {loose:g})."


def describe_sampling(fits: Sequence["Posterior | ConditionsResult"]) -> str:
    """Describe the chains and their convergence, as in "was sampled with 4 Markov chains"."""
    checks = [fit.diagnostics for fit in fits]
    n_chains = len(next(iter(checks[0].traces.values())))
    converged = all(check.converged for check in checks)
    return (
        f"was sampled with {n_chains} Markov chains, which "
        f"{'converged' if converged else 'did not converge'} (largest R-hat "
        f"{max(check.rhat for check in checks):.3f}, smallest effective sample size "
        f"{min(check.ess for check in checks):.0f}; Vehtari et al., 2021)"
    )


def _describe_hbm(
    posteriors: Sequence[Posterior], methods: Sequence[InverseMethod]
) -> ReportSection:
    settings = posteriors[0].settings
    priors = [f"{name} = {settings[name]:g}" for name in ("alpha", "beta") if settings.get(name)]
    # A posterior of format 1 has the options of the joint model, but no variance components.
    has_components = not math.isnan(posteriors[0].model_error[0])
    is_joint = has_components and HBMOptions.model_construct(**settings).is_joint
    hyperprior = "a Pareto" if is_joint else "an inverse-gamma"
    sentences = [
        f"A hierarchical Bayesian model with {hyperprior} hyperprior on the variance of each "
        "source location"
        f"{f' ({join_phrases(priors)})' * bool(priors)} was fitted to the whitened data (Lucka et "
        "al., 2012; Lucka, 2014).",
        "The noise level was calibrated on the data, allowing for forward-model error."
        * (settings["calibrate"] and not has_components),
        "The noise level, the error of the forward model, outlier channels and distributed "
        "activity were inferred together with the sources, as variance components."
        * has_components,
        f"The posterior {describe_sampling(posteriors)}.",
        "Each source is reported with its posterior probability and the 90% credible region of its "
        "position.",
        "Its area is the posterior median over irregular cortical patches of limited current "
        "density." * any(s.membership is not None for fit in posteriors for s in fit.sources),
        f"Currents were estimated by {_join_descriptions(methods)}." if methods else "",
    ]
    citations = [c for method in (METHODS[POSTERIOR_MEAN], *methods) for c in method.citations]
    return ReportSection("HBM", methods=" ".join(filter(None, sentences)), references=citations)


def _join_descriptions(methods: Sequence[InverseMethod]) -> str:
    return join_phrases([method.description for method in methods])


def join_phrases(items: Sequence[str]) -> str:
    """Join ``items`` as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
