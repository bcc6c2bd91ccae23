"""What a model is held against: the commonest label, TF-IDF and the control; and the figures at 77 labels."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import toolkit as tk
from tests.decisions.helpers import Keywords, tickets
from toolkit.core.errors import InputError
from toolkit.decisions import benchmark, compare, load_examples
from toolkit.paper.style import recorded_numbers, render

NAMES = {"readout": "names", "progress": False}


def labelled(*sizes):
    """Sorted by label."""
    labels = np.repeat(["card", "cash", "loan"][: len(sizes)], sizes)
    return pd.DataFrame({"text": [f"{label} {n}" for n, label in enumerate(labels)], "label": labels})


@pytest.mark.parametrize(("sizes", "texts"), [((15, 15, 15), 45), ((10, 10, 20), 40), ((3, 7, 5), 15), ((36, 4), 8)])
def test_the_control_has_distinct_texts_of_other_labels_and_a_repeated_one_counts_once(sizes, texts):
    run = benchmark(Keywords(), labelled(*sizes), **NAMES)
    control = run.tables["control"]
    assert control["state"].nunique() == texts and (control["state"].str[:4] != control["gold"]).all()
    high = run["estimates"]["control_accuracy"]["ci_high"]
    assert high >= tk.metrics.wilson(0, texts).high - 1e-9


def test_baselines_are_paired_with_each_run_and_have_times(tmp_path):
    training, test = labelled(4, 9, 4), tickets(30, "test")
    weak = benchmark(Keywords(leaning={"loan": 5}), test, **NAMES)
    runs = {"names": weak, "shots": benchmark(Keywords(), test, shots=training[3:5], **NAMES)}
    run = tk.open_run(compare(runs, baselines=training).save(tmp_path / "run.json"))
    table = run.summary.query("metric == 'accuracy'").set_index("run")
    assert table["value"].to_dict() == pytest.approx(
        {"commonest label": 1 / 3, "TF-IDF": 1, "names": 1 / 3, "shots": 1}
    )
    assert set(run.rows.query("run == 'commonest label'")["extracted"]) == {"cash"}
    assert table["labels"].tolist() == [17, 17, 0, 2] and table["delta"].tolist()[1:] == pytest.approx(
        [2 / 3, 0, 2 / 3]
    )
    assert table["delta_tfidf"].tolist()[2:] == pytest.approx([-2 / 3, 0])
    assert table["p_value_tfidf"]["names"] == pytest.approx(tk.metrics.mcnemar([True] * 30, weak.rows["correct"]))
    assert table["ms_per_decision"]["names"] == pytest.approx(weak["latency"]["mean_ms_per_question"])
    assert run.headline == "shots minus TF-IDF, on 30 questions: accuracy +0.0 points"
    assert "| names | 0 | 33.3% " in run.to_markdown() and "scikit-learn" in run.methods()
    assert np.isfinite(run.summary["value"]).all() and "toprule" in run.to_latex()


def test_baselines_that_saw_other_labels_are_named_and_odd_ones_do_not_break():
    test = tickets(6, "test")
    run = {"shots": benchmark(Keywords(), test, shots=tickets(3, "shot"), **NAMES)}
    with pytest.warns(UserWarning) as caught:
        found = compare(run, baselines=load_examples(test[:1], options=["card", "cash"]), metric="nll")
    assert [note.code for note in found.notes[:2]] == ["overlap", "other_labels"] and len(caught) == 2
    assert np.isfinite(found.summary["value"]).all() and "NLL" in found.to_markdown()
    for training in (pd.DataFrame({"text": ["a", "b"], "label": ["x", "y"]}), "demo"):
        with pytest.raises(InputError, match=r'no example for the baselines .* "label"'):
            compare(run, baselines=training)


def test_figures_of_77_labels_are_readable_in_one_column():
    names = [f"balance_not_updated_after_$cheque$_or_cash_deposit_n{n:02}" for n in range(77)]
    pairs = [(n, n) for n in range(77)] + [(n, n + 1) for n in range(12)] + [(70, 3)] * 3
    rows = pd.DataFrame(
        {"text": f"n{said:02} case{at}", "label": names[meant]} for at, (meant, said) in enumerate(pairs)
    )
    run = benchmark(Keywords(), rows, control=False, **NAMES)
    confusion = run.plot_confusion()
    assert recorded_numbers(confusion.axes[0]).iloc[0].tolist() == [names[70], names[3], 3, 4]
    assert confusion.axes[0].get_title("left") == "label: 12 of 15 mistakes"
    worth = compare({"names, 154 shots": run}, baselines=rows[:9].assign(text=list("abcdefghi")))
    for figure in (confusion, worth.plot()):
        figure.set_size_inches(3.03, figure.get_figheight())
        render(figure, "png", dpi=50)
        box = figure.get_tightbbox()
        assert min(box.x0, box.y0) >= -0.01 and box.x1 <= 3.04 and box.y1 <= figure.get_figheight() + 0.01
        assert min(text.get_fontsize() for text in figure.findobj(Text)) >= 7
