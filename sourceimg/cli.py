"""The command line. Each command imports what it needs, so that ``--help`` is instant."""

import inspect
import os
import shlex
import sys
import tomllib
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter, validators

if TYPE_CHECKING:
    from .pipeline.output.last_run import RunSummary

StringList = Annotated[list[str] | None, Parameter(consume_multiple=True)]
JobCount = Annotated[int | None, Parameter(validator=validators.Number(gte=1))]


def demo(*, out: Path = Path("demo-results"), rng: int = 0, n_jobs: JobCount = None) -> None:
    """Simulate an auditory recording, analyse it, and compare the result with the truth.

    Parameters
    ----------
    out
        The directory for the results.
    rng
        The seed of the simulation.
    n_jobs
        The number of cores; all of them by default.
    """
    # Compiling MNE's own kernels takes 25 s on a new install and would save the demo only 6.
    os.environ.setdefault("MNE_USE_NUMBA", "false")
    from .bayes.hbm.joint.chain import compile_in_background

    with compile_in_background(n_jobs):
        _set_mne_log_level()
        from .report.tables import format_text_table
        from .validation.demo import run_demo, tabulate_localization_errors

        summary = run_demo(out, rng=rng, n_jobs=n_jobs)
    _print_summary(summary)
    print("\nThese data are simulated, so the true sources are known:\n")
    print(format_text_table(tabulate_localization_errors(summary.sources)))


def init(recording: Path, /, *, out: Path = Path()) -> None:
    """Write a commented study file for a recording, to edit and then to run.

    Parameters
    ----------
    recording
        A file that MNE reads, a CTF data set, or a BIDS directory.
    out
        The directory for study.toml, or the new file's own path if it ends in .toml.
    """
    _set_mne_log_level()
    from .pipeline.init_study import write_study

    study_path = out if out.suffix == ".toml" else out / "study.toml"
    with warnings.catch_warnings(record=True) as caught:
        write_study(recording, study_path)
    for text in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"Warning: {text}")
    print(f"Wrote {study_path}. Review it, then: sourceimg run {shlex.quote(str(study_path))}")


def run(
    study: Path,
    /,
    *,
    out: Path | None = None,
    n_jobs: JobCount = None,
    scheduler: str | None = None,
) -> None:
    """Go from recordings to source estimates and reports, as a study file describes.

    Only what has changed since the last run is computed. The exit status is 1 if any subject fails.

    Parameters
    ----------
    study
        The study file, in TOML.
    out
        The directory for the results; NAME-results for NAME.toml by default.
    n_jobs
        The number of cores; all of them by default.
    scheduler
        The address of a dask.distributed scheduler, whose workers then do the work.
    """
    from .pipeline.run import run_study

    out = out or Path(f"{study.stem}-results")
    _print_summary(run_study(study, out, n_jobs=n_jobs, scheduler=scheduler))


def localize(
    evoked: Path,
    forward: Path,
    covariance: Path | None = None,
    /,
    *,
    out: Path = Path("localize-results"),
    method: StringList = None,
    tmin: float | None = None,
    tmax: float | None = None,
    condition: list[str] | None = None,
    bads: StringList = None,
    baseline: bool = False,
    subject: str | None = None,
    subjects_dir: Path | None = None,
    n_jobs: JobCount = None,
    **options: str | bool | None,
) -> None:
    """Estimate sources from MNE's evoked, forward and covariance files.

    Parameters
    ----------
    evoked
        Averages (-ave.fif) or trials (-epo.fif).
    forward
        The forward solution (-fwd.fif).
    covariance
        The noise covariance of one trial (-cov.fif). By default, from the baseline.
    out
        The directory for the results.
    tmin
        The start of the window, in seconds.
    tmax
        The end of the window, in seconds.
    condition
        The name of an average or event, or the zero-based index of an average. Repeat the option
        to fit several conditions jointly and compare them.
    bads
        Channels to exclude, in addition to those marked as bad in the files.
    baseline
        Subtract each channel's mean up to time zero first.
    subject
        The FreeSurfer subject, for MNI coordinates.
    subjects_dir
        The directory that holds the subject.
    n_jobs
        The number of cores; all of them by default.
    """
    _set_mne_log_level()
    from ._utils.files.toml import validate_table
    from .pipeline.config.inverse import InverseConfig
    from .pipeline.localize_files import localize_files

    table = {name: _parse_option(value) for name, value in options.items() if value is not None}
    table |= {"tmin": tmin, "tmax": tmax} | ({"methods": method} if method else {})
    text = localize_files(
        evoked,
        forward,
        covariance,
        validate_table(InverseConfig, table, "localize"),
        out,
        conditions=condition or (),
        bads=bads or (),
        baseline=baseline,
        subject=subject,
        subjects_dir=subjects_dir,
        n_jobs=n_jobs,
    )
    print(f"\n{text}")


def oscillations(
    recording: Path,
    forward: Path,
    /,
    *,
    band: tuple[float, float],
    out: Path = Path("oscillations-results"),
    tmin: float | None = None,
    tmax: float | None = None,
    baseline: Annotated[tuple[float, float] | None, Parameter(allow_leading_hyphen=True)] = None,
    condition: str | None = None,
    control: str | None = None,
    bads: StringList = None,
    subject: str | None = None,
    subjects_dir: Path | None = None,
    rng: int = 0,
    n_jobs: JobCount = None,
) -> None:
    """Find the sources of a frequency band, or of its change, in cleaned data.

    Parameters
    ----------
    recording
        A continuous recording, or trials (-epo.fif).
    forward
        The forward solution (-fwd.fif).
    band
        The lower and the upper edge, in Hz.
    out
        The directory for the results.
    tmin
        The start of the window, in seconds.
    tmax
        The end of the window, in seconds.
    baseline
        The start and the end of a control interval, in seconds.
    condition
        The event whose trials are analysed; all trials by default.
    control
        The event whose trials are the control.
    bads
        Channels to exclude, in addition to those marked as bad in the file.
    subject
        The FreeSurfer subject, for MNI coordinates.
    subjects_dir
        The directory that holds the subject.
    rng
        The seed.
    n_jobs
        The number of cores; all of them by default.
    """
    _set_mne_log_level()
    from .pipeline.localize_band import localize_band

    options = dict(fmin=band[0], fmax=band[1], tmin=tmin, tmax=tmax, control=baseline, rng=rng)
    text = localize_band(
        recording,
        forward,
        out,
        options,
        condition=condition,
        control=control,
        bads=bads or [],
        subject=subject,
        subjects_dir=subjects_dir,
        n_jobs=n_jobs,
    )
    print(f"\n{text}")


def _parse_option(value: str | bool) -> Any:
    """Parse a value as in the study file, except that a string needs no quotes."""
    try:
        return tomllib.loads(f"value = {value}")["value"] if isinstance(value, str) else value
    except tomllib.TOMLDecodeError:
        return value


def _add_method_options(command: Callable[..., None]) -> Callable[..., None]:
    """Return ``command`` with a parameter for each option in the method registry."""
    from .inverse.registry import METHODS, get_option_fields

    parameters = dict(inspect.signature(command).parameters)
    del parameters["options"]
    defaults = [name for name, method in METHODS.items() if method.is_default]
    method_help = f"Any of {', '.join(METHODS)}; by default {', '.join(defaults)}."
    annotations: dict[str, Any] = {"method": Annotated[StringList, Parameter(help=method_help)]}
    for name, field in get_option_fields().items():
        if name not in parameters:
            # A switch that is on by default gets --no-NAME; the options model validates the rest.
            negative = f"--no-{name.replace('_', '-')}" if field.default is True else ()
            hint = (bool if field.annotation is bool else str) | None
            settings = Parameter(help=field.description, negative=negative, group="Method options")
            annotations[name] = Annotated[hint, settings]
    for name, annotation in annotations.items():
        parameters[name] = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    @wraps(command)
    def run_command(*arguments: Any, **options: Any) -> None:
        command(*arguments, **options)

    vars(run_command)["__signature__"] = inspect.Signature(list(parameters.values()))
    run_command.__annotations__ = {name: value.annotation for name, value in parameters.items()}
    return run_command


def view(
    result: Path,
    /,
    *,
    kind: str | None = None,
    method: str | None = None,
    condition: str | None = None,
    time: float | None = None,
    save: Path | None = None,
    overwrite: bool = False,
    subject: str | None = None,
    subjects_dir: Path | None = None,
    cmap: str | None = None,
    vlim: tuple[float, float] | None = None,
    unit: str | None = None,
    views: list[str] | None = None,
    size: tuple[float, float] | None = None,
    dpi: float | None = None,
) -> None:
    """Show a result in a window, or save it as an image, a movie or a 3D file.

    Parameters
    ----------
    result
        An output directory, one of its view.h5 files, or a saved posterior.
    kind
        One of sources, currents, glass, white, inflated, slices, panels, extent, methods and
        alignment; by default the sources, or glass for a method.
    method
        The method whose map is shown.
    condition
        A part of the file's name, if the directory holds several results.
    time
        In seconds.
    save
        A file that ends in .png, .tif, .pdf, .svg, .gif, .mp4, .html, .vtp or .nii.gz.
    overwrite
        Replace that file if it exists.
    subject
        The FreeSurfer subject of a saved posterior.
    subjects_dir
        The directory that holds the subject.
    cmap
        The name of a Matplotlib colormap.
    vlim
        The lower and upper colour limit, in the displayed unit.
    unit
        Am, µAm, nAm or pAm for a current, or any other label of the colour bar.
    views
        A view of a saved figure, such as lateral, medial or dorsal. Repeat it for several.
    size
        The width and height of a saved figure, in inches.
    dpi
        Its resolution.
    """
    _set_mne_log_level()
    from .viz.view import view_result as show

    show(
        result,
        kind=kind,
        method=method,
        condition=condition,
        time=time,
        save=save,
        overwrite=overwrite,
        subject=subject,
        subjects_dir=subjects_dir,
        cmap=cmap,
        vlim=vlim,
        unit=unit,
        views=views,
        size=size,
        dpi=dpi,
    )


def validate(
    scenario: str,
    /,
    *,
    out: Path | None = None,
    full: bool = False,
    scan: Path | None = None,
    head: str | None = None,
    forward: Path | None = None,
    truth: Path | None = None,
    noise_cov: Path | None = None,
    cases: int | None = None,
    rng: int = 0,
    n_jobs: JobCount = None,
    scheduler: str | None = None,
) -> None:
    """Run a scenario with a known answer; the exit status is 1 if one of its checks fails.

    Parameters
    ----------
    scenario
        One of sim-emeg, noise-models, background, recovery, head-cascade, boxcar, spots,
        phantom-ct, measured-ct and real-data.
    out
        The directory for the results; SCENARIO-results by default.
    full
        Use the thesis's problem sizes, or all recordings of real-data, which takes much longer.
    scan
        For measured-ct, a TOML file that describes your own sinogram and geometry.
    head
        For the EEG/MEG studies, the template as a bem (the default) or as a five-tissue fem.
    forward
        For the EEG/MEG studies, your own forward solution (-fwd.fif) in place of the template.
    truth
        A second one, on other locations, to simulate with; by default some locations are held out.
    noise_cov
        For noise-models, your own noise covariance (-cov.fif).
    cases
        The number of cases, in place of the quick or the full number.
    rng
        The seed.
    n_jobs
        The number of cores; all of them by default.
    scheduler
        The address of a dask.distributed scheduler, whose workers then run the cases.
    """
    _set_mne_log_level()
    from .validation.scenarios import run_scenario

    out = out or Path(f"{scenario}-results")
    outcome = run_scenario(
        scenario,
        out,
        full=full,
        scan=scan,
        head=head,
        forward=forward,
        truth=truth,
        noise_cov=noise_cov,
        cases=cases,
        rng=rng,
        n_jobs=n_jobs,
        scheduler=scheduler,
    )
    print(outcome)
    if not outcome.passed:
        sys.exit(1)


def _make_app(arguments: Sequence[str]) -> App:
    app = App(
        name="sourceimg",
        help="Find where in the brain EEG and MEG signals come from.",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for command in (demo, init, run, oscillations, view, validate):
        app.command(command)
    # The registry imports pydantic, which the other commands' help and a cached run do not need.
    app.command(_add_method_options(localize) if "localize" in arguments[:1] else localize)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command; on bad input, print one line and exit with status 1."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        _make_app(arguments)(arguments)
    except (ValueError, TypeError, OSError, RuntimeError, ImportError, MemoryError) as error:
        if os.environ.get("SOURCEIMG_TRACEBACK"):
            raise
        sys.exit(f"Error: {' '.join(str(error).splitlines())}")


def _set_mne_log_level() -> None:
    import mne

    mne.set_log_level("WARNING")


def _print_summary(summary: "RunSummary") -> None:
    print(f"\n{summary.text}")
    if summary.failures:
        sys.exit(f"Error: the run failed for {', '.join(summary.failures)}.")
