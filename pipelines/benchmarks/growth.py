"""Time every public function and command at a base size, and with each dimension scaled by ten.

    OMP_NUM_THREADS=1 python pipelines/benchmarks growth [PATTERN] [--axes cls]

Times are processor seconds on one core, without imports, compiling, or the first reading of the
template. Each row gives the base time, the factor by which each larger size multiplies it and, in
brackets, MNE's time over sourceimg's.
"""

import importlib
import inspect
import re
import warnings
from collections.abc import Callable
from time import process_time

import cyclopts
from support.growth_inputs import BenchmarkInputs
from support.growth_tasks import TASKS

from sourceimg._utils.parallel import thread_pool

AXES = {"c": "channels", "l": "locations", "s": "samples", "S": "subjects", "p": "pixels"}
PACKAGES = "", ".sensors", ".viz", ".head.fem", ".validation", ".bayes"


def time_call(call: Callable, inputs: BenchmarkInputs) -> float:
    """Return the minimum time of a few calls, excluding calls that create inputs."""
    times = []
    while len(times) < 5 and sum(times) < (3 if len(times) == 1 else 0.3):
        known, start = len(vars(inputs)), process_time() - inputs.untimed
        call(inputs)
        if len(vars(inputs)) == known:
            times.append(process_time() - inputs.untimed - start)
    return min(times)


def list_untimed_functions() -> list[str]:
    """Return the public functions without a task, such as those that only call MNE."""
    words = set(re.findall(r"\w+", " ".join(TASKS)))
    packages = [importlib.import_module(f"sourceimg{name}") for name in PACKAGES]
    public = {name: getattr(package, name) for package in packages for name in package.__all__}
    return [name for name in sorted(public.keys() - words) if inspect.isfunction(public[name])]


def main(pattern: str = "", axes: str = "".join(AXES)):
    """Time the tasks whose names match a regular expression."""
    sizes = {"": BenchmarkInputs()}
    sizes |= {
        axis: BenchmarkInputs(**{AXES[axis]: 10 * getattr(BenchmarkInputs, AXES[axis])})
        for axis in axes
    }
    for name, task in TASKS.items():
        if not re.search(pattern, name):
            continue
        task.run(sizes[""])
        cells, base_seconds = [], None
        for axis in ["", *(key for key in task.axes if key in axes)]:
            seconds = time_call(task.run, sizes[axis])
            cells.append(
                f"{AXES[axis]} x{seconds / base_seconds:.1f}"
                if base_seconds
                else f"{seconds:7.3f} s"
            )
            if task.peer:
                cells[-1] += f" ({time_call(task.peer, sizes[axis]) / seconds:.1f})"
            base_seconds = base_seconds or seconds
        print(f"{name:44}", ", ".join(cells), flush=True)
    print(f"Not timed here: {', '.join(list_untimed_functions())}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with thread_pool(1):
        cyclopts.run(main)
