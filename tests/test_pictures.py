"""The scripts behind the manual's pictures."""

import runpy
import sys
from pathlib import Path

import pytest


@pytest.fixture
def run(tmp_path, monkeypatch):
    def example(name):
        monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "picture.png")])
        names = runpy.run_path(Path(__file__).parents[1] / "examples" / name)
        assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
        return names

    return example


def test_a_star_finds_the_peaks_that_the_chain_misses(run):
    names = run("beacon.py")
    astar, chain = (abs(names["shares"](points) - names["true_shares"]).max() for points in names["runs"].values())
    assert astar < 0.04
    assert chain > 0.9


def test_denoising_mends_most_wrong_pixels(run):
    names = run("denoising.py")
    assert ((names["share"] > 0.5) != names["truth"]).sum() < (names["noisy"] != names["truth"]).sum() / 5
