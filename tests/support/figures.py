from matplotlib.figure import Figure


def skip_figures(monkeypatch):
    """Rendering takes half of a small run. Another test must still render the same figures."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)
