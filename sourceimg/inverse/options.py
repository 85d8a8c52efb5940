"""The options of the inverse methods. Importing this module loads no numerical library."""

import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

DEFAULT_MAX_STEPS = 25_000

_NORM_NAMES = {
    "l2": "Euclidean norm",
    "l2-reg": "regularised Euclidean norm",
    "linf-reg": "regularised maximum norm",
}


def make_option(default: Any, description: str, expected: str) -> Any:
    """Return a model field. ``expected`` completes the error message "<option> must be ..."."""
    return Field(default, description=description, json_schema_extra={"expected": expected})


def _convert_to_seed(rng: Any) -> Any:
    """Draw an integer seed from a NumPy generator, so that the seed can be stored."""
    if not type(rng).__module__.startswith("numpy.random"):
        return rng
    from numpy.random import default_rng

    return int(default_rng(rng).integers(2**63))


def _convert_to_floats(values: Any) -> Any:
    return values.__array__().astype(float).tolist() if hasattr(values, "__array__") else values


Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Weighting = Literal["l2", "l2-reg", "linf-reg"]
_WEIGHTING = "The norm of the gain used for depth weighting.", "'l2', 'l2-reg' or 'linf-reg'"


class MethodOptions(BaseModel):
    """The options of every method: those that define the whitened problem."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    tmin: float | None = make_option(None, "The window's start, in seconds.", "a time in seconds")
    tmax: float | None = make_option(None, "The window's end, in seconds.", "a time in seconds")
    loose: Literal["auto"] | Fraction | dict[Literal["surface", "volume", "discrete"], Fraction] = (
        make_option(
            "auto",
            "The orientation constraint, from 0 (fixed) to 1 (free), or auto.",
            "'auto', a number from 0 to 1, or a dict of such numbers for 'surface', 'volume' and "
            "'discrete'",
        )
    )
    rank: Literal["info", "full"] | dict[str, int] | None = make_option(
        None,
        "The rank of the noise covariance; estimated by default.",
        "None, 'info', 'full' or a dict like {'eeg': 50}",
    )

    @classmethod
    def from_mapping(cls, options: Mapping[str, Any]) -> Self:
        """Validate this model's keys of ``options``; raise a `ValueError` that names the key."""
        try:
            return cls(**{name: options[name] for name in cls.model_fields if name in options})
        except ValidationError as error:
            details = error.errors()[0]
            if not details["loc"]:  # raised by a model validator
                raise ValueError(str(details["ctx"]["error"])) from None
            name = str(details["loc"][0])
            extra, value = cls.model_fields[name].json_schema_extra, reprlib.repr(options.get(name))
            expected = extra["expected"] if isinstance(extra, dict) else f"valid ({details['msg']})"
            raise ValueError(f"{name} must be {expected}, got {value}.") from None

    @property
    def problem_options(self) -> dict[str, Any]:
        """The keyword arguments of `make_problem`."""
        return {name: getattr(self, name) for name in MethodOptions.model_fields}

    @property
    def method_options(self) -> dict[str, Any]:
        """The other options, which are the keyword arguments of the method's operator function."""
        return self.model_dump(exclude=set(MethodOptions.model_fields))

    def describe(self) -> list[str]:
        """Return sentences on the method's settings, for the methods paragraph."""
        return []


class LinearOptions(MethodOptions):
    """The options of the minimum-norm family."""

    lambda2: Positive | None = make_option(
        None,
        "The regularisation of the linear methods; by default from the discrepancy principle.",
        "a positive number or None",
    )

    def describe(self) -> list[str]:
        lambda2 = self.lambda2
        rule = "by the discrepancy principle" if lambda2 is None else f"with λ² = {lambda2:.3g}"
        return [f"The linear estimates were regularised {rule}."]


class _DepthOptions(MethodOptions):
    estimate_name: ClassVar[str]
    weighting: Weighting = make_option("l2", *_WEIGHTING)

    def describe(self) -> list[str]:
        return [
            *super().describe(),
            f"The {self.estimate_name} estimate weighted each location by its gain's "
            f"{_NORM_NAMES[self.weighting]}.",
        ]


class WMNEOptions(_DepthOptions, LinearOptions):
    """The options of the depth-weighted minimum-norm estimate."""

    estimate_name = "depth-weighted minimum-norm"
    # "l2" biases WMNE, unlike block-ℓ1, towards deep sources in MEG.
    weighting: Weighting = make_option("l2-reg", *_WEIGHTING)


class BlockL1Options(_DepthOptions):
    """The options of the block-ℓ1 estimate."""

    estimate_name = "block-L1"
    penalty: Annotated[float, Field(ge=1e-3, lt=1)] | None = make_option(
        None,
        "The block-L1 penalty, as a fraction of the smallest that gives a zero estimate.",
        "a fraction from 0.001 to below 1, or None",
    )

    def describe(self) -> list[str]:
        rule = (
            "chosen by the discrepancy principle, but not below the noise threshold"
            if self.penalty is None
            else f"{self.penalty:g} of the smallest value that gives a zero estimate"
        )
        return [*super().describe(), f"The block-L1 penalty was {rule}."]


class BeamformerOptions(MethodOptions):
    """The options of LCMV and DICS."""

    reg: NonNegative = make_option(
        0.05,
        "The beamformer's diagonal loading, relative to the mean eigenvalue.",
        "a non-negative number",
    )
    weight_norm: Literal["auto", "unit-noise-gain-invariant", "unit-noise-gain", "nai"] | None = (
        make_option(
            "auto",
            "The normalisation of the beamformer's weights; by default that of mne.beamformer.",
            "'auto', 'unit-noise-gain-invariant', 'unit-noise-gain', 'nai' or None",
        )
    )
    max_power: bool = make_option(
        False, "Give the beamformer each location's orientation of maximum power.", "true or false"
    )

    def describe(self) -> list[str]:
        return [f"The beamformer's data covariance had a diagonal loading of {100 * self.reg:g}%."]


class HBMOptions(MethodOptions):
    """The options of `sourceimg.fit_hbm`."""

    alpha: Positive | None = make_option(
        None, "The shape of the HBM's inverse-gamma hyperprior.", "a positive number or None"
    )
    beta: Positive | None = make_option(
        None, "The scale of the HBM's hyperprior, in (A·m)².", "a positive number or None"
    )
    weights: Annotated[tuple[NonNegative, ...] | None, BeforeValidator(_convert_to_floats)] = (
        make_option(
            None,
            "The relative prior probability that each location is active.",
            "finite non-negative numbers, one for each location",
        )
    )
    extent: bool = make_option(False, "Require a cortex and its patches.", "true or false")
    calibrate: bool = make_option(
        True, "Infer the noise and the forward-model error with the sources.", "true or false"
    )
    window: Annotated[float, Field(gt=0)] | None = make_option(
        None, "The HBM's sliding-window length, in seconds.", "a positive duration"
    )
    sampler: Literal["auto", "collapsed", "gibbs"] = make_option(
        "auto", "The MCMC sampler.", "'auto', 'collapsed' or 'gibbs'"
    )
    max_steps: Annotated[int, Field(ge=1)] = make_option(
        DEFAULT_MAX_STEPS, "The maximum number of steps per chain and window.", "a positive integer"
    )
    rng: Annotated[Annotated[int, Field(ge=0)] | None, BeforeValidator(_convert_to_seed)] = (
        make_option(None, "The random seed.", "a non-negative integer, a Generator or None")
    )

    @property
    def is_joint(self) -> bool:
        """Whether the sources are those of the joint model, and not of the thesis's hyperprior."""
        return self.calibrate and self.sampler == "auto" and not (self.alpha or self.beta)
