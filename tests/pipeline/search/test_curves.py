"""The figure of learning curves."""

from disco_pipelines.definition.reporting import plot_curves


def test_more_rows_than_colours_still_look_different(no_figures, run):
    results, _ = run("tags", {"training.epochs": 2})
    results.sweep.rows = [results.sweep.row("unary")] * 45
    lines = plot_curves(results).axes[0].lines
    assert len({(line.get_color(), line.get_marker()) for line in lines}) == 45
