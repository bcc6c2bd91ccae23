import json

import pandas as pd
import pytest
from scipy.stats import permutation_test
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

import toolkit as tk
from tests.tail.world import Scripted, planted, read, run, story, wrong
from toolkit.core.records import Reply
from toolkit.tail import Benchmark, TailRun


def bench(**settings):
    return planted(questions=12, **settings)


def deep(prompt):
    """Whether the right option is in the second half of a long window."""
    document, _, asked = prompt.partition("Question: ")
    return len(prompt) > 1200 and document.find(asked.split(f"\n{read(prompt)}. ")[1].split("\n")[0]) > 1000


def fading(count):
    """It misses the first questions in long windows."""
    hard = bench().rows["question"][:count].tolist()
    return lambda prompt: wrong(prompt) if len(prompt) > 1200 and any(q in prompt for q in hard) else read(prompt)


def tested(script, name, on=None, **settings):
    return run(Scripted(script, name), on or bench(), **settings)


tested.__test__ = False


def line(comparison, model, by, length=None):
    lines = comparison.summary.query("model == @model and by == @by")
    [found] = (lines if length is None else lines[lines["length"] == length]).itertuples()
    return found


@pytest.fixture(scope="module")
def three():
    return tk.tail.compare(tested(read, "steady"), tested(fading(9), "fading"), tested(fading(3), "slipping"))


def test_each_length_is_tested_against_the_first_model_with_the_question_as_the_unit(three):
    long, short = (line(three, "fading", "length", length) for length in (1500, 600))
    assert (long.accuracy, long.n, long.delta, long.paired_questions) == (0.25, 36, -0.75, 12)
    assert long.p_value == pytest.approx(mcnemar([[3, 9], [0, 0]]).pvalue)  # not that of 27 windows
    assert long.delta_low < -0.75 < long.delta_high < 0
    assert (short.delta, short.p_value) == (0, 1) and pd.isna(line(three, "steady", "all").delta)
    tests = three.summary.query("by == 'length' and model != 'steady'")
    assert tests["p_holm"].tolist() == pytest.approx(multipletests(tests["p_value"], method="holm")[1])
    rates = [one.rows.groupby("id")["score"].mean() for one in three.runs.values()]
    exact = permutation_test(rates[:2], lambda a, b: (b - a).mean(), permutation_type="samples", vectorized=False)
    assert line(three, "fading", "all").p_value == pytest.approx(exact.pvalue)


def test_one_table_and_one_figure_hold_every_model_and_survive_saving(three, tmp_path):
    again = tk.open_run(three.save(tmp_path / "three.json"))
    pd.testing.assert_frame_equal(again.summary, three.summary)
    assert (again.to_latex(), again.methods(), str(again)) == (three.to_latex(), three.methods(), str(three))
    assert "| effective length | steady | at least 1500 tokens |" in three.to_markdown()
    assert "| effective length | fading | 600 tokens |" in three.to_markdown()
    assert "failed" not in three.to_latex() and "Holm" in three.methods()
    labels = [text.get_text() for text in again.plot().axes[0].get_legend().texts]
    assert labels[:3] == ["steady, n=36", "fading, n=36", "slipping, n=36"]


def test_only_windows_that_both_answered_are_paired_and_failures_stand_apart():
    hard = tested(lambda prompt: wrong(prompt) if deep(prompt) else read(prompt), "wrong when deep")
    failing = tested(lambda prompt: RuntimeError("down") if deep(prompt) else read(prompt), "down when deep")
    both = tk.tail.compare([hard, failing])
    long = line(both, "down when deep", "length", 1500)
    assert (long.accuracy, long.error, long.delta) == (1, 12, 0)  # 33 points higher, but on no shared window
    assert "12 failed" in both.to_latex() and "error" in {note.code for note in both.notes}
    assert "some windows failed, left out" in [text.get_text() for text in both.plot().axes[0].get_legend().texts]


def test_a_length_that_one_model_lacks_has_no_test():
    down = tested(lambda prompt: RuntimeError("down") if len(prompt) > 1200 else read(prompt), "down")
    both = tk.tail.compare(tested(read, "short", lengths=600), down, tested(lambda _: RuntimeError("down"), "dead"))
    assert pd.isna(line(both, "down", "length", 1500).p_value) and line(both, "down", "all").paired_questions == 12
    assert "dead not paired" in both.headline and "– (36 failed)" in both.to_markdown()


def test_cut_off_replies_and_a_stop_are_marked_in_table_and_figure():
    cut = tested(lambda p: Reply("The", finish_reason="length") if len(p) > 1200 else read(p), "cut")
    stopped = TailRun(cut.rows[:40], cut.provenance | {"partial": {"done": 64, "planned": 96}}, cut.tables)
    both = tk.tail.compare(cut, stopped)
    for result in (cut, both):
        assert "36 cut off" in result.to_latex()
    assert "cut #2: Partial: stopped after 64 of 96" in both.to_markdown().replace("\\", "")
    assert stopped.plot().axes[0].get_title("left") == "cut (stopped)"
    cells = cut.plot().axes[0]
    assert cells.texts[-1].get_text().endswith("12 of 12 cut off") and len(cells.lines[0].get_xdata()) == 3


def test_compare_and_combine_reach_the_same_comparison():
    runs = [tested(script, name, lengths=1500, depths=0) for script, name in [(read, "a"), (fading(9), "b")]]
    for both in (tk.compare(*runs), tk.combine(iter(runs))):
        assert isinstance(both, tk.tail.TailComparison) and line(both, "b", "length", 1500).delta == -0.75


def test_runs_from_tails_files_are_paired_with_ours(tmp_path):
    ours, fades = tested(read, "ours", depths=0), tested(fading(9), "fading", bench().to_tail(), lengths=1500, depths=0)
    (tmp_path / "result_theirs.json").write_text(json.dumps(fades.to_tail()))
    all_three = tk.combine([ours, fades, tk.open_run(tmp_path / "result_theirs.json")])
    for name in ("fading", "theirs"):
        long = line(all_three, name, "length", 1500)
        assert (long.delta, long.paired_questions) == (-0.75, 12)
    assert line(all_three, "fading", "evidence_only").paired_questions == 12
    assert "not on one build" in all_three.to_markdown()


def test_runs_that_are_not_alike_are_refused_or_marked():
    first, id = tested(read, "a"), bench().rows["id"][0]
    for other, message in [
        (tested(read, "b", bench(texts=story(first=500), seed=7)), "no question in common"),
        (tested(read, "b", bench().edit(id, question="Which?")), f"differ in 1 question .{id}"),
        ("b.json", "a result of tail.test"),
    ]:
        with pytest.raises(tk.EvalbookError, match=message):
            tk.tail.compare(first, other)
    with pytest.raises(tk.EvalbookError, match="two or more"):
        tk.tail.compare([first])
    unlike = tk.tail.compare(first, tested(read, "b", bench().drop(id), samples=2))
    assert line(unlike, "b", "all").paired_questions == 11
    assert {"settings_differ", "benchmarks_differ"} <= {note.code for note in unlike.notes}
    assert "differ in: samples" in unlike.to_markdown() and "2 samples" in unlike.methods()


def test_accuracy_breaks_down_by_kind(tmp_path):
    kinds = bench().rows.assign(kind=["hard"] * 4 + ["easy"] * 8)
    result = tested(fading(4), "fading", Benchmark(kinds, bench().provenance, bench().tables))
    lines = result.summary.query("by == 'kind'")
    assert lines[["kind", "accuracy", "questions"]].to_numpy().tolist() == [["easy", 1, 8], ["hard", 0.5, 4]]
    groups = tk.open_run(result.by("kind").save(tmp_path / "kinds.json"))
    assert groups.summary[["kind", "value"]].to_numpy().tolist() == [
        ["easy", 1],
        ["hard", 0.5],
        ["macro average", 0.75],
    ]
    assert groups.summary["ci_low"][:2].tolist() == lines["ci_low"].tolist() and "kind hard" in result.to_latex()
    assert [text.get_text() for text in groups.plot().axes[0].get_yticklabels()] == ["easy", "hard", "macro average"]
    drawn = tk.tail.line_plot(result, by="kind").axes[0]
    assert [one.get_ydata().tolist() for one in drawn.lines if "fading" in one.get_label()] == [[1, 1], [1, 0]]
    assert tk.tail.compare(result, result).summary.query("by == 'kind'")["delta"].count() == 2
    with pytest.raises(tk.EvalbookError, match="but by kind"):
        result.by("length")


def test_a_kinds_name_is_not_shortened_as_a_models_is():
    kinds = Benchmark(bench().rows.assign(kind="yes/no"), bench().provenance, bench().tables)
    result = tested(read, "owner/small", kinds, lengths=600, depths=0)
    assert tk.tail.heatmap(result, by="kind").axes[0].get_title("left") == "small, yes/no"
    assert tk.tail.line_plot(result, by="kind").axes[0].lines[0].get_label() == "small, yes/no, n=12"


def test_a_run_from_before_kinds_has_one():
    result = run()
    old = TailRun(result.rows.drop(columns="kind"), result.provenance, result.tables)
    assert old.by("kind").summary["kind"].tolist() == ["single", "macro average"]
    assert "kind" not in old.to_markdown()
