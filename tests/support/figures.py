from matplotlib.figure import Figure


def skip_figures(monkeypatch):
    """Rendering takes half of a small run. Another test must still render the same figures."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


def render_first_of(monkeypatch, pattern):
    """Renders the first figure whose file fits, in each format. The others' files stay empty."""
    render, first = Figure.savefig, {}

    def save(figure, path, **options):
        path.touch()
        if path.match(pattern) and first.setdefault(path.suffix, path) == path:
            render(figure, path, **options)

    monkeypatch.setattr(Figure, "savefig", save)
