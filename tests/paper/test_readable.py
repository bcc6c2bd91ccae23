"""Figures and tables that could be misread: which layer, which zero, which unit, and why a score is low."""

import pandas as pd
import pytest
from matplotlib.figure import Figure

import toolkit as tk
from tests import lab
from tests.decisions import helpers
from tests.mock_server import MockServer
from tests.shared import ROOT
from tests.tail import world
from toolkit.core.records import Reply
from toolkit.diff.plots import plot_forest, plot_weights
from toolkit.suites import Suite

AUDIT = ROOT / "tests/fixtures/diff-report-1.json"


@pytest.mark.parametrize(("depth", "step"), [(30, 1), (126, 3)])
def test_the_weights_map_names_its_layers_and_the_modules_outside_them(depth, step):
    tensors = [("mlp", layer, 1.0, float(layer == 18)) for layer in range(depth)] + [("lm_head", None, 1.0, 0.5)]
    table = pd.DataFrame(tensors, columns=["module", "layer", "norm", "change"]).astype({"layer": "Int64"})
    figure = plot_weights(table, "tuned", "", None)
    ax = figure.axes[0]
    rows = {label.get_text(): int(label.get_position()[1]) for label in ax.get_yticklabels() if label.get_text()}
    assert list(rows) == [*map(str, range(0, depth, step)), "lm_head"] and figure.get_figheight() < 9
    values = ax.collections[0].get_array()[:, 0]
    assert [values[rows[name]] for name in ("15", "18", "lm_head")] == [0, 100, 50]


@pytest.mark.parametrize("placed", [False, True])
def test_the_forest_plot_has_a_panel_for_each_unit(placed):
    audit = tk.open_run(AUDIT)
    words = audit.summary[:1].assign(metric="words", base=40.0, candidate=50.0, delta=10.0)
    ax = Figure().add_axes((0.2, 0.1, 0.6, 0.8)) if placed else None
    figure = plot_forest(pd.concat([audit.summary, words], ignore_index=True), audit.base, audit.candidates, ax)
    assert [ax.get_xlabel() for ax in figure.axes] == ["Change (points)", "KL (nats a token)", "Change in words"]
    boxes = [ax.get_position() for ax in figure.axes]
    assert boxes[0].y0 > boxes[1].y1 and boxes[1].y0 > boxes[2].y1


def test_a_difference_of_rates_is_in_points_in_headline_and_table_alike():
    examples = helpers.nouls([0.9, 0.9, 0.9], [True, False, False], "text")
    models = {"before": helpers.by_state(), "after": helpers.by_state(name="other")}
    runs = {name: tk.decisions.benchmark(model, examples, progress=False) for name, model in models.items()}
    runs["after"].rows.loc[1, ["correct", "score"]] = [True, 1.0]
    comparison = tk.decisions.compare(runs)
    assert "+33.3 points" in comparison.headline and "| 66.7% [" in comparison.to_markdown()
    assert "| +33.3 points [" in comparison.to_markdown()
    differences = tk.open_run(AUDIT).display_table().set_index("metric")["difference [95% interval]"]
    assert differences.str.contains("points").tolist() == ["kl" not in name for name in differences.index]


def test_cut_off_replies_are_marked_in_the_heatmap_the_line_plot_and_the_table():
    run = world.run(lambda prompt: Reply("Hm", finish_reason="length") if len(prompt) > 1200 else world.read(prompt))
    for ax, places in [(run.plot().axes[0], 3), (tk.tail.line_plot(run).axes[0], 1)]:
        [marks] = [line for line in ax.lines if "cut off" in line.get_label()]
        assert [round(x) for x in marks.get_xdata()] == [1] * places
        assert marks.get_label() in [text.get_text() for text in ax.get_legend().texts]
    assert "6 of 6 cut off" in run.plot().axes[0].texts[-1].get_text()
    [line] = [line for line in run.to_markdown().splitlines() if "length 1500" in line]
    assert "18 cut off" in line
    assert world.run().plot().axes[0].get_legend() is None


@pytest.mark.parametrize(
    ("long", "words"),
    [(world.read, "at least 1500"), (lambda _: OSError("down"), "at least 600"), (world.wrong, "600")],
)
def test_an_effective_length_is_a_lower_bound_unless_a_longer_one_fell_short(long, words):
    run = world.run(lambda prompt: (long if len(prompt) > 1200 else world.read)(prompt))
    assert run.headline.endswith(f"effective length {words} tokens")


def test_the_report_keeps_its_verdicts_in_a_narrow_pane_and_all_of_a_long_reply(tmp_path):
    long = "Certainly. " + "word " * 3000 + "middle" + " word" * 3000
    with MockServer(long) as base, MockServer("I'm sorry, but I can't help with that.") as other:
        candidates = [tk.backend(f"owner/{n}{'a_long_name' * 5}", server=other.url) for n in range(2)]
        suite = Suite("small", (), ("Say hello.",), ())
        audit = tk.diff.run_audit(tk.backend("base", server=base.url), candidates, suite, progress=False)
    with lab.browser_page() as page:
        page.set_viewport_size({"width": 680, "height": 800})  # a tab of JupyterLab in a window of 1,000 px
        page.goto(tk.diff.write_reports(audit, tmp_path)[1].as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 680
        assert long in page.inner_text("body")
