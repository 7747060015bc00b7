"""Time contenders in one run, and store the ratios with the machine that gave them."""

import json
import os
import platform
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

Call = Callable[[], object]

RESULTS = Path(__file__).parent / "results"

_HOPELESS = 3  # a contender this many times slower than the best rival is timed in one round only
_LONG = 2.0  # seconds; a rival that takes longer is timed in one round only


def _burst(call: Call, seconds: float) -> float:
    """The median time of calls made back to back, as in a user's loop."""
    time.sleep(0.03)  # the last contender's threads may still be spinning
    start = time.perf_counter()
    call()
    once = time.perf_counter() - start
    if once > seconds:
        return once
    together, times = max(1, int(1e-3 / once)), []
    while time.perf_counter() - start < seconds or len(times) < 3:
        before = time.perf_counter()
        for _ in range(together):
            call()
        times.append((time.perf_counter() - before) / together)
    return statistics.median(times)


def compare(ours: dict[str, Call], rivals: dict[str, Call], *, quick: bool = False) -> dict[str, list[float]]:
    """Seconds a call for each contender, in rounds that take turns so that all see the same noise."""
    contenders, (rounds, seconds) = ours | rivals, (3, 0.015) if quick else (5, 0.06)
    times = {}
    for name, call in contenders.items():
        call()
        times[name] = [_burst(call, seconds)]
    limit = min(_LONG, _HOPELESS * min((times[name][0] for name in rivals), default=0))
    for _ in range(rounds - 1):
        for name, call in contenders.items():
            if name in ours or times[name][0] < limit:
                times[name].append(_burst(call, seconds))
    return times


def peak_bytes(call: Call) -> int:
    """What Python and NumPy allocate. Arrow's and torch's own memory, and other processes, are not seen."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def run_command(*arguments: object) -> tuple[float, float]:
    """The command's seconds and peak megabytes. A small process starts it, since a child inherits its parent's peak."""
    report = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command, start = Path(sys.executable).with_name("gumbelmax"), time.perf_counter()
    peak = int(subprocess.check_output([sys.executable, "-c", report, command, *map(str, arguments)]))
    return time.perf_counter() - start, peak / (2**20 if sys.platform == "darwin" else 2**10)


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} µs"


def machine(packages: Iterable[str]) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    fields = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    flags = fields.get("flags", "").split()
    return {
        "cpu": fields.get("model name", platform.processor()),
        "vectors": next((name for name in ("avx512f", "avx2") if name in flags), platform.machine()),
        "cores": os.cpu_count(),
        "system": platform.system(),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in packages},
    }


def store(name: str, results: dict[str, Any]) -> Path:
    path = RESULTS / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    rounded = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.4g}"))
    path.write_text(json.dumps(rounded, indent=1) + "\n")
    return path
