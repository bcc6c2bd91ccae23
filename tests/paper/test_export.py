import matplotlib as mpl
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import toolkit as tk
from tests.shared import ROOT
from toolkit.core.errors import InputError

HOSTILE = r"=org/$\frac{$ <b>&_% " + "very-long-name-" * 6


@pytest.fixture(params=["eval-run-1", "eval-comparison-1"])
def run(request):
    run = tk.open_run(ROOT / f"tests/fixtures/{request.param}.json")
    run.provenance |= {"model": {"name": HOSTILE}, "models": [HOSTILE, "b"]}
    return run


@pytest.mark.parametrize(
    ("settings", "inches"), [({}, 5.5), ({"venue": "ACL"}, 3.03), ({"venue": "icml", "columns": 2}, 6.75)]
)
def test_four_files_at_the_venues_width_with_nothing_clipped(run, tmp_path, settings, inches):
    before = dict(mpl.rcParams.copy())
    pdf, svg, png, csv = tk.export(run, tmp_path / "new" / "v1.2", **settings)
    assert [path.name for path in (pdf, svg, png, csv)] == ["v1.2.pdf", "v1.2.svg", "v1.2.png", "v1.2.csv"]
    picture = imread(png)
    assert picture.shape[1] == pytest.approx(inches * 300, abs=1)
    assert all((edge == 1).all() for edge in (picture[0], picture[-1], picture[:, 0], picture[:, -1]))
    assert b"/FontFile2" in pdf.read_bytes()
    assert b"/Type3" not in pdf.read_bytes()
    assert pd.read_csv(csv).loc[0, ["model", "value"]].tolist() == [f"'{HOSTILE}", 0.4]
    assert repr(dict(mpl.rcParams.copy())) == repr(before)


def test_the_same_run_gives_the_same_bytes(run, tmp_path):
    first, second = ([path.read_bytes() for path in tk.export(run, tmp_path / name)] for name in "ab")
    assert first == second


def test_plots_compose_into_the_users_own_figure(run, tmp_path):
    figure = Figure(figsize=(4, 3))
    ours, theirs = figure.subplots(2)
    theirs.plot([1, 2], [3, 4], label="mine")
    assert run.plot(ax=ours) is figure
    numbers = pd.read_csv(tk.export(figure, tmp_path / "both.pdf")[-1])
    assert numbers[numbers.panel == 2].y.tolist() == [3, 4]
    assert figure.get_figwidth() == 4


def test_markup_in_a_name_is_text_in_a_notebook(run):
    assert "&lt;b&gt;&amp;_%" in run._repr_html_()
    assert "<b>&_%" not in run._repr_html_()


def test_an_unknown_venue_or_source_is_refused(tmp_path):
    with pytest.raises(InputError, match="neurips, iclr, icml, acl"):
        tk.export(Figure(), tmp_path / "a", venue="nature")
    with pytest.raises(InputError, match="not DataFrame"):
        tk.export(pd.DataFrame(), tmp_path / "a")
