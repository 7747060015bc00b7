"""The manual's examples run in a scratch folder."""

import pytest


@pytest.fixture(autouse=True)
def scratch_folder_for_examples(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
