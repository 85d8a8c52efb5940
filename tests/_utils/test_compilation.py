import importlib
import os
import subprocess
import sys
import time

import pytest

from sourceimg._utils.compilation import run_compiler_process

MODULE = """\
import time
from pathlib import Path

from numba import njit

from sourceimg._utils.compilation import lock_compilation


@njit(cache=True)
def add_one(value):
    return value + 1


def compile_kernel():
    with lock_compilation(add_one):
        Path(__file__).with_name("locked").touch()
        time.sleep(0.3)
        add_one(1)
"""


def test_run_compiler_process_compiles_once_for_the_parent(tmp_path, monkeypatch):
    (source := tmp_path / "background_kernel.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module(source.stem)
    del sys.modules[source.stem]
    arguments, deadline = (module.compile_kernel, module.add_one), time.monotonic() + 120
    with run_compiler_process(*arguments, 2):
        while not (tmp_path / "locked").exists():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        module.compile_kernel()
    assert (len(module.add_one.stats.cache_hits), len(module.add_one.stats.cache_misses)) == (1, 0)

    monkeypatch.setattr(subprocess, "Popen", lambda *arguments, **options: 1 / 0)
    with run_compiler_process(*arguments, 2):  # cached
        os.utime(source, (time.time() + 10,) * 2)
    with run_compiler_process(*arguments, 1):  # outdated, but there is only one core
        pass
    with pytest.raises(ZeroDivisionError), run_compiler_process(*arguments, 2):
        pass
