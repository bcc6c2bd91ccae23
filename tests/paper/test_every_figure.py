"""What holds for every figure and table, checked on all of them, and a two-column paper made of them by pdflatex."""

import shutil
from itertools import combinations

import matplotlib as mpl
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

import toolkit as tk
from tests.paper import document, gallery
from toolkit.paper.style import model_look, model_looks, render
from toolkit.paper.tables import latex_text
from toolkit.runs.result import KINDS

ONE = (r"=org/$\frac{$ <b>&_% " + "very-long-name-" * 6,)
THREE = ("lab/Small-135M-Instruct", "lab/Small_360M#2", "other-lab/Large-70B-Instruct")
TWELVE = tuple(f"lab/fine-tune-of-a-model-step-{step}000" for step in range(12))
BY_VALUE = ("questions", "long_context", "weights", "confusion", "location", "agreement", "pairs")  # and no model
COLUMN = 3.03  # inches, the narrowest of any venue


def drawn_texts(figure, monkeypatch):
    """Each text's size and box in inches, as it is drawn. Ticks outside the view are never drawn."""
    found, draw = {}, Text.draw

    def watched(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            found[text] = text.get_window_extent(renderer).transformed(figure.dpi_scale_trans.inverted())

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", watched)
        render(figure, "png", dpi=100)
    return found


@pytest.mark.parametrize("names", [ONE, TWELVE], ids=["one", "twelve"])
def test_in_a_narrow_column_no_text_is_small_clipped_or_on_another(names, monkeypatch):
    faults = []
    for key, plot in gallery.plots(*names).items():
        figure = plot()
        figure.set_figwidth(COLUMN)
        boxes = drawn_texts(figure, monkeypatch)
        assert len(boxes) > 3 and figure.get_figheight() <= 9, key
        for text, box in boxes.items():
            inside = min(box.x0, box.y0, COLUMN - box.x1, figure.get_figheight() - box.y1) > -0.005
            if not inside or text.get_fontsize() < 7:
                faults.append((key, text.get_text()))
        level = [(text, box.padded(-0.015)) for text, box in boxes.items() if text.get_rotation() % 90 == 0]
        faults += [(key, a.get_text(), b.get_text()) for (a, p), (b, q) in combinations(level, 2) if p.overlaps(q)]
    assert not faults


def test_each_takes_ax_changes_no_global_style_and_gives_the_same_bytes():
    before = repr(dict(mpl.rcParams.copy()))
    for key, plot in gallery.plots(*ONE).items():
        figure = Figure()
        ax, other = figure.subplots(2)
        assert plot(ax=ax) is figure and (ax.has_data(), other.has_data()) == (True, False), key
        render(figure, "svg")  # the name would fail here if it were read as mathematics
        assert render(plot(), "pdf") == render(plot(), "pdf"), key
    assert repr(dict(mpl.rcParams.copy())) == before


def test_a_model_has_one_colour_in_every_figure_and_a_marker_of_its_own():
    colour = model_look(THREE[0])["color"].lower()
    for key, plot in gallery.plots(*THREE).items():
        if key not in BY_VALUE:
            assert colour in {to_hex(line.get_color()) for line in plot().findobj(Line2D)}, key
    together = model_looks(TWELVE)
    assert [together[name]["color"] for name in TWELVE] == [model_look(name)["color"] for name in TWELVE]
    assert len({look["marker"] for look in together.values()}) == 12


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("eval", ["20 questions of sums", "seed 1234", "rules for integer", "We excluded", "Wilson"]),
        ("questions", ["6 questions", "lengths 600, 1500", "made-up facts", "content hash"]),
        ("long_context", ["600 and 1,500 tokens", "0, 50 and 100%", "temperature 0.8", "clustered by question"]),
        ("audit", ["capability (8 items)", "float32", "Holm"]),
        ("benchmark", ["120 questions", "every cyclic order", "a temperature of", "10 equal-width bins"]),
        ("tuning", ["rank 8, alpha 16", "query and value", "2 epochs", "seed 42"]),
        ("decisions", ["at temperature 1;", "120 questions that all answered", "sign-flip"]),
    ],
)
def test_methods_say_what_was_done(key, words):
    text = gallery.runs(*THREE)[key].methods()
    assert [word for word in [*words, *THREE[: key != "questions"]] if word not in text] == []


def test_every_kind_of_result_opens_as_it_was_saved(tmp_path):
    for key, run in gallery.runs(*ONE).items():
        again = tk.open_run(run.save(tmp_path / f"{key}.json"))
        assert (again.methods(), again.to_markdown()) == (run.methods(), run.to_markdown())
        assert again._repr_html_() == run._repr_html_() and "<b>&_%" not in again._repr_html_()
    assert set(tk.list_runs(tmp_path).kind) == {kind.kind for kind in KINDS.values()}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and the booktabs package")
def test_a_two_column_paper_of_every_figure_and_table_compiles_with_nothing_in_the_margin(tmp_path):
    parts = []
    for key, plot in gallery.plots(*THREE).items():
        tk.export(plot(), tmp_path / key, venue="icml")
        parts.append(rf"\noindent\includegraphics{{{key}.pdf}}")
    for run in gallery.runs(*THREE).values():
        parts += [latex_text(run.methods()), rf"\begin{{table*}}\centering\small{run.to_latex()}\end{{table*}}"]
    parts.append(rf"\clearpage\noindent\resizebox{{\columnwidth}}{{!}}{{{gallery.runs(*ONE)['overview'].to_latex()}}}")
    document.check_it_compiles(parts, tmp_path)
