from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from gumbelmax.sampling import selection

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck), database=None
)
settings.load_profile("seeded")


@pytest.fixture
def paths_taken(monkeypatch):
    """Count the calls of each selection path."""
    calls = Counter()

    def counted(name, path):
        def call(*arguments):
            calls[name] += 1
            return path(*arguments)

        return call

    for name in ("across_rows", "by_screening", "by_sorting", "in_pieces"):
        monkeypatch.setattr(selection, name, counted(name, getattr(selection, name)))
    return calls
