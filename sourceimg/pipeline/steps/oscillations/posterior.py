"""The Bayesian step of a case: the posterior of one band."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...._utils.files.tsv import write_tsv
from ....inverse.hbm.oscillations.posterior import POWER_COLUMNS, BandPosterior
from ....inverse.registry import POSTERIOR_FIT
from ...engine.cache import CacheEntry
from ..head import read_head
from ..inverse import (
    POSTERIOR_FILE,
    SOURCES_FILE,
    ChainDiagnostics,
    PosteriorMetadata,
    Row,
    save_posterior,
    select_source_columns,
)
from .cases import BandCase


def write_band_sources(
    directory: Path, n_jobs: int | None, rows: Sequence[Row], prefix: str, *keys: str
) -> None:
    """Step: write a table of bands' sources, with the leading columns ``keys``."""
    columns = [name for name in select_source_columns(rows) if not name.startswith("peak_")]
    write_tsv(directory / f"{prefix}{SOURCES_FILE}", rows, [*keys, *columns, *POWER_COLUMNS])


def save_band_posterior(
    directory: Path, posterior: BandPosterior, prefix: str = "", head: CacheEntry | None = None
) -> list[Row]:
    """Write a posterior and its table, and return the table."""
    save_posterior(directory / f"{prefix}{POSTERIOR_FILE}", posterior, head)
    write_band_sources(directory, None, rows := posterior.table(), prefix)
    return rows


def fit_band_posterior(
    directory: Path,
    n_jobs: int,
    case: BandCase,
    name: str,
    label: str,
    options: dict[str, Any],
    head: CacheEntry,
) -> PosteriorMetadata:
    """Step: fit the band ``name``, with ``options`` of `sourceimg.fit_oscillations`."""
    from ....inverse.hbm.oscillations.fit import fit_oscillations

    model, (inst, control), (tmin, tmax) = read_head(head), case.read_data(), case.window
    posterior = fit_oscillations(
        inst, model.forward, tmin=tmin, tmax=tmax, control=control, n_jobs=n_jobs, **options
    )
    if model.anatomy.has_mni:
        posterior = posterior.with_anatomy(model.subject, model.user_subjects_dir)
    for warning in posterior.warnings:  # so that the cache entry records all failed quality checks
        warnings.warn(warning, stacklevel=2)
    rows = save_band_posterior(directory, posterior, f"{label}-", head)
    diagnostics = posterior.diagnostics
    return PosteriorMetadata(
        [{"band": name, "method": POSTERIOR_FIT} | row for row in rows],
        ChainDiagnostics(diagnostics.rhat, diagnostics.ess, diagnostics.converged),
    )
