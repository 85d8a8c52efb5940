import inspect
import json
import subprocess
import sys

import numpy as np
import pytest

import sourceimg
from sourceimg._utils.warnings import ConvergenceWarning
from sourceimg.inverse.methods import minimum_norm
from sourceimg.inverse.options import HBMOptions, MethodOptions
from sourceimg.inverse.registry import METHODS, InverseMethod, get_method, split_options
from sourceimg.inverse.result import FitResult


def test_split_options_imports_no_numerical_library():
    script = (
        "import sys; from sourceimg.inverse.registry import METHODS, split_options; "
        "split_options(METHODS, {'lambda2': 0.1}); "
        "assert not {'mne', 'numba', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_hbm_options_match_the_signature_of_fit_hbm():
    parameters = inspect.signature(sourceimg.fit_hbm).parameters
    names = set(parameters) - {"evoked", "forward", "noise_cov", "n_jobs"}
    assert {name: parameters[name].default for name in names} == HBMOptions().model_dump()


def test_split_options_passes_each_method_its_options():
    options = split_options(["HBM-CM", "wmne"], {"tmin": 0.1, "lambda2": 0.2, "extent": True})
    assert options["hbm-cm"] == HBMOptions(tmin=0.1, extent=True)
    assert (options["wmne"].tmin, options["wmne"].lambda2) == (0.1, 0.2)
    assert options["wmne"].weighting == "l2-reg"


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        (["sloreta", "mne"], {"weighting": "l2"}, "'weighting' is not used by sloreta, mne.*wmne"),
        (["dspm"], {"extent": True}, "'extent' is not used by dspm"),
        (["mne"], {"lamda2": 1}, "Unknown option 'lamda2'; did you mean 'lambda2'"),
        (["hbm-cm"], {"max_steps": 0}, "max_steps must be a positive integer, got 0"),
        (["hbm-cm"], {"weights": np.array([1, np.nan])}, "weights must be finite"),
    ],
)
def test_split_options_names_the_invalid_option(methods, options, message):
    with pytest.raises(ValueError, match=message):
        split_options(methods, options)


def test_validate_options_round_trips_through_json():
    method = get_method("hbm-nm")
    options = method.validate_options(
        {"weights": np.array([True, False]), "rng": np.random.default_rng(0), "loose": np.int64(1)}
    )
    assert method.validate_options(json.loads(json.dumps(options.model_dump()))) == options


def test_localize_runs_a_newly_registered_method(two_dipoles, monkeypatch):
    class ScaleOptions(MethodOptions):
        scale: float = 1.0

    def fit_back_projection(problem, options):
        unknowns = options.scale * problem.gain @ problem.data
        return FitResult(problem, problem.forward.compute_currents(unknowns))

    monkeypatch.setattr(minimum_norm, "fit_back_projection", fit_back_projection, raising=False)
    method = InverseMethod(
        name="adjoint",
        label="Adjoint",
        fit_function=f"{minimum_norm.__name__}:fit_back_projection",
        description="back-projection",
        citations=(),
        options_model=ScaleOptions,
    )
    monkeypatch.setitem(METHODS, method.name, method)
    scaled = sourceimg.localize(*two_dipoles.inputs, "adjoint", scale=2)
    np.testing.assert_allclose(
        scaled.data, 2 * sourceimg.localize(*two_dipoles.inputs, "adjoint").data
    )
    with pytest.raises(ValueError, match="scale must be valid .*got 'large'"):
        sourceimg.localize(*two_dipoles.inputs, "adjoint", scale="large")


def test_fit_shares_one_posterior_and_returns_its_warnings(two_dipoles):
    method = get_method("hbm-cm")
    options = method.validate_options({"sampler": "gibbs", "max_steps": 1, "rng": 0})
    options = options.model_copy(update=two_dipoles.window)
    with pytest.warns(ConvergenceWarning) as emitted:
        result = method.fit(*two_dipoles.inputs, options)
    assert isinstance(result.warnings[0], ConvergenceWarning)
    assert str(result.warnings[0]) == str(emitted[0].message)
    assert get_method("hbm-nm").fit_function == method.fit_function
    np.testing.assert_array_equal(
        get_method("hbm-nm").get_estimate(result).data, result.posterior.nm().data
    )


def test_fit_returns_the_dipoles_of_the_dipole_scan(two_dipoles):
    method = get_method("dipole-scan")
    result = method.fit(*two_dipoles.inputs, method.validate_options(two_dipoles.window))
    expected = sourceimg.scan_dipoles(*two_dipoles.inputs, **two_dipoles.window)
    for name in ("times", "pos", "amplitude", "ori", "gof"):
        np.testing.assert_array_equal(getattr(result.dipoles, name), getattr(expected, name))
    np.testing.assert_array_equal(method.get_estimate(result).data.max(axis=0), expected.gof)
