"""Install the project in fresh environments, and use it there: `python tests/installs.py wheel git oldest newest`.

`wheel` and `git` install no extras, and run the README from outside the checkout; `wheel` does so again once the
install is read-only. `oldest` and `newest` run the tests on those versions of every declared dependency.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from test_manual import ROOT, check_commands

MISSING_EXTRAS = {
    "torch": "gm.torch",
    "hf": "gm.hf",
    "cuts": "gm.CutSolver.grid((2, 2), 1.0)",
    "plot": "gm.audit([0], [1]).plot()",
    "lab": "from gumbelmax.cli import main; main(['lab'])",
    "http": "gm.sample_rows('http://127.0.0.1:9/rows.csv', 1)",
}


def run(*command, **options):
    print("+", *command, flush=True)
    return subprocess.run(list(map(str, command)), **{"check": True} | options)


def environment(folder, *requirements):
    run(sys.executable, "-m", "venv", folder / "venv")
    python = folder / "venv/bin/python"
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", *requirements)
    return python


def use(python, folder, prefix=()):
    """Run the README's examples and commands."""
    shutil.copy(ROOT / "README.md", folder)
    run(sys.executable, ROOT / "examples/cities.py", folder / "cities.csv")
    run(*prefix, python, "-m", "doctest", "README.md", cwd=folder)
    check_commands(folder / "README.md", folder, python.parent, prefix)


def check_messages(python, folder):
    for extra, code in MISSING_EXTRAS.items():
        done = run(python, "-c", f"import gumbelmax as gm; {code}", cwd=folder, check=False, capture_output=True)
        assert f"extra '{extra}'".encode() in done.stderr.splitlines()[-1], done.stderr.decode()


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
    python = environment(folder, *folder.glob("*.whl"))
    frozen = next(folder.glob("venv/lib/*/site-packages/gumbelmax"))
    run("chmod", "-R", "a-w", frozen)
    # Root ignores permissions unless it gives up that power.
    unprivileged = ("setpriv", "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
    use(python, folder, (*unprivileged, "env", f"HOME={frozen}", f"XDG_CACHE_HOME={frozen}"))
    assert not list(frozen.rglob("*.nbc")), "the install was not read-only"
    run("chmod", "-R", "u+w", frozen)
    use(python, folder)
    check_messages(python, folder)


def git(folder):
    use(environment(folder, f"git+{ROOT.as_uri()}"), folder)


def tested(folder, pin):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = [each for name in extras.keys() - {"all", "dev", "bench"} for each in extras[name]]
    # torch brings the Triton that goes with it, whose interpreter may be too old for test_card.py.
    tools = [each for each in extras["dev"] if not re.match("gumbelmax|torch|triton", each)]
    pinned = sorted(map(pin, {*project["dependencies"], *declared}))
    # The model hub's command line, which no test uses, asks for a later Click than we do.
    python = environment(folder, ROOT, *(each for each in pinned if not each.startswith("click")), *tools)
    run(python, "-m", "pip", "install", "--quiet", "--no-deps", *pinned)
    run(python, "-m", "pip", "list", "--format=freeze")
    run(python, "-m", "pytest", "-q", "tests", "--ignore=tests/test_card.py", cwd=ROOT)


def oldest(folder):
    tested(folder, lambda requirement: re.sub(r">=([\d.]+).*", r"==\1", requirement))


def newest(folder):
    tested(folder, str)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary:
            {check.__name__: check for check in (wheel, git, oldest, newest)}[name](Path(temporary))
        print(f"{name}: passed")
