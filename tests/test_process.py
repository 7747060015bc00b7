"""Threads, forks, imports and the compilation cache."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from reference import run_python

import gumbelmax as gm
from gumbelmax import threads

NOISE = "import gumbelmax as gm; print(gm.gumbel_noise(1, seed=0)[0])"


def test_importing_loads_nothing_heavy():
    assert (
        run_python("import sys, gumbelmax; print({'numba', 'scipy', 'torch', 'pyarrow'} & set(sys.modules))") == "set()"
    )


def test_every_export_loads():
    assert all(getattr(gm, name).__name__ == name for name in gm.__all__)


def test_calls_from_many_threads_do_not_interfere():
    weights = np.random.default_rng(0).random((8, 300_000))
    expected = [gm.sample(weights, 20, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(
            list(pool.map(lambda seed: gm.sample(weights, 20, seed=seed), range(40))), expected
        )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_run_and_differ_even_while_a_thread_is_loading():
    code = """
import multiprocessing, sys, threading, time, numpy as np, gumbelmax as gm
weights = np.ones((8, 500_000))
def work(queue):
    queue.put((gm.sample(weights, 3, seed=1).tolist(), gm.sample(weights, 3).tolist()))
threading.Thread(target=lambda: gm.sample(weights, 3)).start()
context = multiprocessing.get_context("fork")
queue, results = context.Queue(), []
while not hasattr(sys.modules.get("logging"), "getLogger"):  # a fork then takes its lock too
    time.sleep(0.0001)
for _ in range(3):
    context.Process(target=work, args=(queue,), daemon=True).start()
    results.append(queue.get(timeout=100))
    expected = gm.sample(weights, 3, seed=1).tolist()
print(all(seeded == expected for seeded, _ in results), len({str(fresh) for _, fresh in results}))
"""
    assert run_python(code) == "True 3"


def test_sampling_works_while_the_interpreter_exits():
    code = (
        "import scipy;"  # from 1.18, SciPy itself cannot be imported that late
        "import atexit, numpy as np, gumbelmax as gm; atexit.register(lambda: print(len(gm.sample(np.ones(10**7), 2))))"
    )
    assert run_python(code) == "2"
    assert run_python(code + "; gm.sample(np.ones(10**7))") == "2"


def test_an_error_in_any_task_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.run_all(lambda task: 1 / task, [3, 2, 0, 1], 3)


def test_a_bad_thread_count_is_named(monkeypatch):
    monkeypatch.setenv("GUMBELMAX_NUM_THREADS", "none")
    with pytest.raises(ValueError, match="GUMBELMAX_NUM_THREADS is 'none'"):
        gm.sample(np.ones(10**7))


@pytest.fixture
def package_copy(tmp_path):
    shutil.copytree(Path(gm.__file__).parent, tmp_path / "gumbelmax", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def test_a_change_in_a_helper_file_is_not_hidden_by_the_cache(package_copy):
    before = run_python(NOISE, cwd=package_copy)
    assert list(package_copy.rglob("*.nbc"))
    source = package_copy / "gumbelmax/kernels/philox.py"
    source.write_text(source.read_text().replace("range(10)", "range(9)"))
    assert run_python(NOISE, cwd=package_copy) != before


def test_it_runs_where_no_cache_can_be_written(package_copy):
    blocked = package_copy / "gumbelmax/kernels/__pycache__"
    blocked.touch()  # a file in the way stops even root
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert float(run_python(NOISE, cwd=package_copy, env=environment)) == gm.gumbel_noise(1, seed=0)[0]
    assert not list(package_copy.rglob("*.nbc"))


def test_a_cpu_without_vector_extensions_gives_the_same_bits(tmp_path):
    code = """
import hashlib, numpy as np, gumbelmax as gm
weights = (np.arange(60_000) % 1999 / 2**20).astype(np.float16).reshape(3, -1)
draws = gm.race(weights, 9, seed=1)
results = draws.items, draws.keys, gm.sample(weights, 99, replace=True, seed=1)
print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
"""
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python(code, env=generic) == run_python(code)
