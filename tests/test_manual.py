"""Run the `console` examples of the README and the manual. Their Python examples are doctests."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```console" in page.read_text()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    subprocess.run([sys.executable, ROOT / "examples/cities.py", folder / "cities.csv"], check=True)
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_print_what_the_page_shows(page, folder):
    check_commands(page, folder, Path(sys.executable).parent)


def check_commands(page, folder, programs, prefix=()):
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    text = "".join(re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL))
    for example in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        command, _, shown = example.partition("\n")
        done = subprocess.run(
            [*prefix, "sh", "-c", command],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (done.stdout, done.returncode) == (shown, int(shown.startswith("Error"))), command


def test_the_reference_is_built_from_todays_docstrings():
    built = runpy.run_path(ROOT / "docs/build_reference.py")["reference"]()
    assert built == (ROOT / "docs/reference.md").read_text(), "run `make reference`"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_entropy_example_shows_the_gain_at_a_low_temperature():
    arguments = [sys.executable, ROOT / "examples/entropy.py", "--repeats", "4", "--temperatures", "0.1"]
    plain, distinct = subprocess.check_output(arguments, text=True).splitlines()[-1].split("|")[3:5]
    assert float(distinct) < float(plain)
