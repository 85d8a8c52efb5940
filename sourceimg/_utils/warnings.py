"""Warning classes. Code selects warnings by class, never by their text."""


class SourceimgWarning(RuntimeWarning):
    """Base class of all warnings of this package."""


class DataWarning(SourceimgWarning):
    """Channels, events, trials or units are suspect, or part of the data is not used."""


class NoiseWarning(SourceimgWarning):
    """The noise covariance or ``nave`` does not match the noise in the data."""


class HeadModelWarning(SourceimgWarning):
    """The coregistration, mesh or lead field is inaccurate or incomplete."""


class ConvergenceWarning(SourceimgWarning):
    """A sampler or optimizer stopped before it met its convergence criteria."""


class StatisticsWarning(SourceimgWarning):
    """The design of a statistical test biases it or leaves it no power."""


class ConfigurationWarning(SourceimgWarning):
    """A study file is incomplete."""


class RenderingWarning(SourceimgWarning):
    """A 3D figure could not be rendered."""
