"""Wall-clock timing."""

from statistics import median
from time import perf_counter

from sourceimg.inverse.hbm.joint.lattice import make_lattice


def time_call(function, repeats: int = 1, summarize=median):
    """Return a summary of the seconds of ``repeats`` calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        make_lattice.cache_clear()  # so that a fit is timed as the first on its source space
        start = perf_counter()
        result = function()
        seconds.append(perf_counter() - start)
    return summarize(seconds), result
