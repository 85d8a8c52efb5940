"""Fixtures: a simulated source in the template's left temporal lobe, and a browser."""

import io
import os
import shutil
from contextlib import closing
from functools import cache
from types import SimpleNamespace

import mne
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import sourceimg
from sourceimg.report.data import ConditionReportData, ReportSection, SubjectReportData
from sourceimg.report.subject import write_subject_report
from sourceimg.viz.backends.pyvista import renderer
from sourceimg.viz.scene.head import HeadGeometry

_QUIET_CHROMIUM = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--enable-unsafe-swiftshader",  # WebGL without a graphics card
]
# The visible elements that extend beyond the window, or that hide or scroll some of their content.
_FIND_CUT_OFF = """() => [...document.querySelectorAll("body, body *")].filter((element) => {
  const { left, right, width } = element.getBoundingClientRect();
  const isClipped = getComputedStyle(element).overflowX !== "visible"
    && element.scrollWidth > element.clientWidth + 1;
  return width && (left < -1 || right > document.documentElement.clientWidth + 1 || isClipped);
}).map((element) => element.outerHTML.slice(0, 80))"""


@pytest.fixture(autouse=True)
def _no_display(monkeypatch):
    """Prevent plotting calls from opening blocking windows on a desktop."""
    monkeypatch.setattr(renderer, "has_display", lambda: False)


@pytest.fixture(scope="session")
def left():
    """The head frame is rotated and translated against the MRI frame, to expose mix-ups."""
    subjects_dir, mni = sourceimg.template_subjects_dir(), np.array([-0.048, -0.024, 0.012])
    mri_to_head = mne.transforms.translation(0.004, 0.02, 0.035) @ mne.transforms.rotation(
        0.3, 0, 0.1
    )
    position = mne.transforms.apply_trans(mri_to_head, mni)
    montage = mne.channels.make_standard_montage("biosemi64")
    info = mne.create_info(montage.ch_names, 200.0, "eeg").set_montage(montage)
    sphere = mne.make_sphere_model((0, 0, 0.04), 0.125)
    anatomy = {"subject": "fsaverage", "subjects_dir": subjects_dir}

    def make_source_space(kind):
        if kind == "volume":
            mri, bounds = subjects_dir / "fsaverage/mri/T1.mgz", (0, -0.015, 0.015, 0.07)
            return mne.setup_volume_source_space(
                pos=12.0, mri=mri, sphere=bounds, add_interpolator=False, **anatomy
            )
        if kind == "discrete":
            points = np.vstack([mni, np.random.default_rng(0).uniform(-0.04, 0.04, (39, 3))])
            return mne.setup_volume_source_space(
                pos={"rr": points, "nn": np.tile([0, 0, 1.0], (40, 1))}, **anatomy
            )
        if kind == "mixed":
            return make_source_space("surface") + make_source_space("discrete")
        return mne.setup_source_space(spacing="ico3", add_dist=False, **anatomy)

    @cache
    def forward(kind):
        trans = mne.Transform("mri", "head", mri_to_head)
        return mne.make_forward_solution(
            info, trans, make_source_space(kind), sphere, verbose="error"
        )

    def find_nearest(kind):
        return np.linalg.norm(forward(kind)["source_rr"] - position, axis=1).argmin()

    times = np.arange(-40, 41) / info["sfreq"]
    field = forward("volume")["sol"]["data"][:, 3 * find_nearest("volume") + 2]
    signal = np.outer(field, 80e-9 * np.exp(-0.5 * ((times - 0.1) / 0.01) ** 2))
    noise = 3e-7 * np.random.default_rng(0).standard_normal(signal.shape)
    evoked = mne.EvokedArray(signal + noise, info, times[0])
    cov, window = mne.make_ad_hoc_cov(info, std={"eeg": 3e-7}), {"tmin": 0.08, "tmax": 0.12}

    def compute_sloreta(kind, **options):
        return sourceimg.localize(evoked, forward(kind), cov, "sloreta", **window, **options)

    posterior = sourceimg.fit_hbm(evoked, forward("volume"), cov, rng=0, **window)
    condition = ConditionReportData(
        evoked=evoked,
        positions=forward("volume")["source_rr"],
        maps={"hbm-cm": posterior.cm(), "sloreta": compute_sloreta("volume")},
        posterior=posterior,
        table=posterior.table(**anatomy),
        drop_log=((), ("$\\x$",), ()),
        warnings=[],
    )
    return SimpleNamespace(
        subjects_dir=subjects_dir,
        mni=mni,
        position=position,
        make_source_space=make_source_space,
        forward=forward,
        find_nearest=find_nearest,
        compute_sloreta=compute_sloreta,
        cov=cov,
        window=window,
        posterior=posterior,
        condition=condition,
        head=HeadGeometry.from_forward(forward("volume"), info=info),
    )


@pytest.fixture(scope="session")
def report_file(left, tmp_path_factory):
    """A complete report in which all user-defined text contains markup."""
    note = ReportSection(
        "<i>step",
        "<i>text",
        "<i>Data were filtered.",
        ["<i>caution"],
        [["<i>heading"], ["<i>cell"]],
        references=["<i>Author (2000)."],
    )
    subject = SubjectReportData(
        "<i>title", {"<i>$_^$": left.condition}, left.head, left.cov, [note]
    )
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_subject_report(subject, path)
    return path


@pytest.fixture(scope="session")
def pixels():
    """Return a function that decodes a PNG, or renders a scene, to an RGB array."""

    def decode_image(png):
        if not isinstance(png, bytes):
            png.plot().savefig(file := io.BytesIO(), dpi=150)
            png = file.getvalue()
        return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), int)

    return decode_image


@pytest.fixture(scope="session")
def orange():
    """Return a function that finds the pixels of the first source's colour, at any shading."""

    def find_pixels(image):
        red, green, blue = np.moveaxis(image, -1, 0)
        rows, columns = np.nonzero((red > green + 45) & (green > blue + 25) & (blue < 90))
        return columns, rows

    return find_pixels


@pytest.fixture(scope="session")
def check_layout():
    """Return a function that checks a page's images, and that no narrow window cuts it off."""

    def check_page(page):
        assert page.evaluate("[...document.images].every((img) => img.naturalWidth && img.alt)")
        for width in (400, 600, 800):
            page.set_viewport_size({"width": width, "height": 700})
            page.evaluate(
                "async () => { for (const _ of '123') await new Promise(requestAnimationFrame) }"
            )
            assert page.evaluate(_FIND_CUT_OFF) == []

    return check_page


@pytest.fixture(scope="session")
def program():
    """Look up a program. A missing one skips the test, or fails it in CI."""

    def find_executable(name):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        return shutil.which(name) or stop(f"{name} is not installed")

    return find_executable


@pytest.fixture(scope="module")
def browser(program):
    # For a module only: Playwright's event loop must not be running during others' tests.
    with sync_playwright() as playwright:
        path = program("chromium")
        with closing(
            playwright.chromium.launch(executable_path=path, args=_QUIET_CHROMIUM)
        ) as instance:
            yield instance


@pytest.fixture
def opened(browser):
    """Return a function that opens a file. Page errors and external requests fail the test."""
    errors, viewport = [], {"width": 1000, "height": 700}
    context = browser.new_context(viewport=viewport, offline=True, has_touch=True)
    context.set_default_timeout(120_000)

    def open_file(path):
        page, allowed_prefixes = context.new_page(), (path.as_uri(), "data:", "about:")
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on(
            "request",
            lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url),
        )
        page.goto(path.as_uri())
        return page

    yield open_file
    context.close()
    assert errors == []
