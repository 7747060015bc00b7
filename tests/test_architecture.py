"""The code is laid out as docs/architecture.md says."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/gumbelmax"

CELLS = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
LAYERS = {name: depth for depth, cell in enumerate(CELLS) for name in re.findall(r"`(\w+)(?:/|\.py)`", cell)}
SOURCES = {source: source.relative_to(PACKAGE).parts[0].removesuffix(".py") for source in PACKAGE.rglob("*.py")}


def imported(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            yield from (f"{each.name}.__init__" for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


def test_the_page_lists_every_folder():
    assert set(SOURCES.values()) - {"__main__"} == LAYERS.keys()


def test_imports_point_down_the_page():
    for source, own in SOURCES.items():
        used = {name.split(".")[1] for name in imported(source) if name.split(".")[0] == "gumbelmax"} - {own}
        assert all(LAYERS[name] > LAYERS.get(own, -1) for name in used - {"__version__"}), source
