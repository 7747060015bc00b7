"""The code is laid out as docs/architecture.md says."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/gumbelmax"

CELLS = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
LAYERS = {name: depth for depth, cell in enumerate(CELLS) for name in re.findall(r"`(\w+)(?:/|\.py)`", cell)}
SOURCES = {source: source.relative_to(PACKAGE).parts[0].removesuffix(".py") for source in PACKAGE.rglob("*.py")}


def test_the_page_lists_every_folder():
    assert set(SOURCES.values()) - {"__init__", "__main__"} == LAYERS.keys()


def test_imports_point_down_the_page():
    for source, own in SOURCES.items():
        imports = (node for node in ast.walk(ast.parse(source.read_text())) if isinstance(node, ast.ImportFrom))
        used = {node.module.split(".")[1] for node in imports if node.module.startswith("gumbelmax.")} - {own}
        assert all(LAYERS[name] > LAYERS.get(own, -1) for name in used), source
