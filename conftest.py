"""The manual's examples run in a scratch folder."""

import sys

import pytest

# Triton is built for Linux alone. Its kernels have no examples, and must not be imported before tests/card.py.
collect_ignore_glob = ["src/gumbelmax/cuda/*", "src/gumbelmax/sampling/on_card.py"]
if sys.platform != "linux":
    collect_ignore_glob += ["tests/test_card.py", "tests/test_compiled.py"]


@pytest.fixture(autouse=True)
def scratch_folder_for_examples(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
