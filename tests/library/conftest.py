import pytest

from disco.generative.tabular import crossfit, growing


@pytest.fixture
def tiny_fits(monkeypatch):
    """Whatever its `max_steps`, a fit otherwise takes 25 steps and grows 100 trees a target."""
    monkeypatch.setattr(crossfit, "_SHORTEST_EPOCH", 2)
    monkeypatch.setattr(growing, "_FOREST", 3)
