import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import toolkit as tk
from tests.tail.world import Scripted, planted, read, run, wrong
from toolkit.paper.style import model_look, render
from toolkit.tail import TailRun
from toolkit.tail.plots import COLOURS


def runs():
    bench = planted(lengths=(2000, 800, 1500), depths=(100, 0, 50))
    fading = Scripted(lambda p: wrong(p) if len(p) > 1200 else read(p), "owner/a-model-with-a-long-name-$1$-Instruct")
    failing = Scripted(lambda p: RuntimeError("down") if len(p) > 2000 else read(p), "other")
    return [run(model, bench, lengths=[2000, 800, 1500]) for model in (fading, failing)]


def test_axes_are_sorted_and_carry_n_and_intervals(tmp_path):
    result = runs()[0]
    [lines], cells = tk.tail.line_plot(result).axes, result.plot().axes[0]
    for ax in (lines, cells):
        assert [label.get_text() for label in ax.get_xticklabels()] == ["800", "1500", "2K"]
    assert lines.lines[0].get_ydata().tolist() == [1, 0, 0]
    labels = [text.get_text() for text in lines.get_legend().texts]
    assert "n=18" in labels[0] and labels[1:] == ["evidence only", "no document", "chance"]
    assert cells.texts[0].get_text() == "100\n[61–100] n=6"
    tk.export(result, tmp_path / "map")
    assert pd.read_csv(tmp_path / "map.csv")["accuracy"].tolist() == [1] * 3 + [0] * 6


@pytest.mark.parametrize("width", [3.03, 5.5])
def test_nothing_is_clipped_or_tiny(width):
    both = runs()
    for figure in (both[1].plot(), tk.tail.heatmap(both), tk.tail.line_plot(both), planted().plot()):
        figure.set_figwidth(width)
        render(figure, "png", dpi=100)
        left, bottom, right, top = figure.get_tightbbox().extents
        assert left >= 0 and bottom >= 0 and right <= width and top <= figure.get_figheight()
        assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 7


def test_plots_go_on_the_users_axes():
    figure, result = Figure(), run()
    left, right = figure.subplots(1, 2)
    assert result.plot(left) is tk.tail.line_plot([result, result], ax=right) is figure
    assert right.get_legend().texts[1].get_text().startswith("scripted #2")


def test_models_whose_names_give_one_colour_get_two():
    result = run()
    twins = [
        TailRun(result.rows, result.provenance | {"model": {"name": f"scripted-{n}"}}, result.tables) for n in "ab"
    ]
    assert model_look("scripted-a")["color"] == model_look("scripted-b")["color"]
    first, second, *_ = tk.tail.line_plot(twins).axes[0].get_legend().legend_handles
    assert first.get_color() == model_look("scripted-a")["color"] != second.get_color()


def test_the_colours_are_ordered_by_lightness_alone():
    assert (np.diff(mpl.colormaps[COLOURS](np.linspace(0, 1, 21))[:, :3] @ [0.2126, 0.7152, 0.0722]) > 0).all()
