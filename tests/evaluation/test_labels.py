"""Labels and overrides in a run: where they come from, what they change, and what they must leave alone."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score, confusion_matrix

import toolkit as tk
from tests import sums
from tests.evaluation import scripted
from tests.shared import ROOT, real_data
from tests.tail.world import Scripted
from toolkit.core.records import Reply

FIXTURES = ROOT / "tests/fixtures"
OURS = {"random": True, "by": "model-labelled"}


def generous(reply, gold):
    """It also passes a wrong answer that ends in 5 to 9."""
    return gold in reply or reply[-2] in "56789"


def graded(name="a", right=range(0, 40, 2), **settings):
    return scripted.run(name, right, grader=generous, **settings)


def truth(run, count):
    sheet = run.label_sheet(count)
    return sheet.assign(label=[gold in reply for gold, reply in zip(sheet["gold"], sheet["reply"], strict=True)])


def labelled(run, count=20):
    return run.with_labels(truth(run, count), **OURS)


def line(run, metric):
    return run.summary.set_index("metric").loc[metric, ["value", "ci_low", "ci_high"]].tolist()


def codes(run):
    return {note.code for note in run.notes}


def test_the_corrected_estimate_stands_beside_the_raw_one_everywhere():
    run = labelled(plain := graded())
    expected = tk.metrics.corrected_mean(run.rows["score"], run.rows["sample_label"])
    assert run.summary["metric"].tolist() == ["accuracy", "accuracy_corrected"] and "label_log" not in plain.rows
    assert line(run, "accuracy") == line(plain, "accuracy") and run.accuracy == 0.8
    assert line(run, "accuracy_corrected") == pytest.approx(expected) and expected.low < 0.5 < expected.high
    shown = f"{expected.value:.1%}"
    assert f"corrected by 20 labels, {shown}" in run.headline
    assert "corrected accuracy" in run.to_latex() and "random sample of 20 replies" in run.to_latex()
    assert shown in [text.get_text() for text in run.plot().axes[0].texts]
    for words in ("A random sample of 20 of the replies was model-labelled.", "The grader agreed with", "PPI++"):
        assert words in run.methods()
    assert "hidden" not in run.methods()


def test_agreement_is_scikit_learns_and_overrides_do_not_touch_it_or_the_correction():
    run = labelled(graded())
    rows = run.rows.dropna(subset="sample_label")
    pairs, found = (rows["sample_label"], rows["score"]), run.agreement()
    assert found.summary["value"].tolist() == pytest.approx([np.equal(*pairs).mean(), cohen_kappa_score(*pairs)])
    assert found.confusion["count"].tolist() == confusion_matrix(*pairs).ravel().tolist()
    cell = found.confusion.iloc[1]
    wrong = int((pairs[0] == 0).sum())
    assert (cell["label"], cell["grader"]) == ("wrong", "correct")
    assert (cell["ci_low"], cell["ci_high"]) == pytest.approx(tk.metrics.wilson(cell["count"], wrong))

    mended = run.with_labels(truth(run, 40), random=False, by="the authors")
    assert mended.accuracy == 0.5 and mended.rows["overridden"].all() and mended.rows["grader_score"].mean() == 0.8
    assert mended.agreement().summary.equals(found.summary)
    assert line(mended, "accuracy_corrected") == line(run, "accuracy_corrected")
    assert "We overrode 40 verdicts of the grader's (labelled by the authors), which changed 12" in mended.methods()
    assert "40 overridden" in mended.to_latex() and "40 overridden" in mended.headline


def test_overrides_alone_are_no_sample():
    run = graded()
    run = run.with_labels(truth(run, 5), random=False, by="me")
    assert list(run.metrics) == ["accuracy"] and "overrides" in codes(run)
    with pytest.raises(tk.EvalbookError, match="random sample"):
        run.agreement()


def test_they_survive_saving_and_regrading_and_an_old_reader_is_kept_from_overrides(tmp_path):
    run = labelled(graded(failing=[3]))
    assert json.loads(run.save(tmp_path / "a.json").read_text())["version"] == 2
    run = run.with_labels([{"id": "q7", "reply": "\\boxed{7}", "label": "correct"}], random=False, by="me")
    assert json.loads(run.save(tmp_path / "a.json").read_text())["version"] == 3
    opened = tk.open_run(tmp_path / "a.json")
    assert opened.summary.equals(run.summary) and opened.methods() == run.methods()
    again = opened.regrade("number")
    assert again.rows["sample_label"].equals(run.rows["sample_label"])
    assert again.agreement().summary["value"].tolist() == [1, 1]
    assert again.rows.set_index("id").loc["q7", ["score", "grader_score"]].tolist() == [1, 0]
    assert tk.list_runs(tmp_path)["headline"].tolist() == [run.headline]


def test_an_override_settles_a_grading_failure_and_a_cut_off_reply_is_not_held_against_the_grader():
    def grader(reply, gold):
        return 1 / ("101" not in reply) == 1

    def reply(prompt):
        return Reply("Well", finish_reason="length") if " 2 " in prompt else f"{int(prompt.split()[2]) + 100}"

    run = tk.evaluate(Scripted(reply), sums.items(6), grader=grader, progress=False)
    sheet = run.label_sheet(6).assign(label="correct")
    run = run.with_labels(sheet, **OURS).with_labels(sheet, random=False, by="me")
    assert run.rows["status"].eq("ok").all() and run.rows["error"].isna().all()
    assert run.agreement().summary[["value", "n"]].iloc[0].tolist() == [1, 4]
    assert "leaving out 2 replies that it did not judge" in run.methods() and "kappa undefined" in run.methods()


def test_several_samples_of_a_question_count_as_one():
    one, many = graded(), graded(repeats=5, temperature=1)
    assert many.label_sheet(20)["id"].tolist() == one.label_sheet(20)["id"].tolist()
    sheet = truth(one, 20).drop(columns="sample")
    one, many = one.with_labels(sheet, **OURS), many.with_labels(pd.concat([sheet] * 5), **OURS)
    assert many.rows["sample_label"].count() == 100 and "on 20 questions" in many.methods()
    assert line(many, "accuracy_corrected") == pytest.approx(line(one, "accuracy_corrected"))
    assert line(many.agreement(), "agreement") == pytest.approx(line(one.agreement(), "agreement"))


def test_the_corrected_metric_is_compared_tabled_and_broken_down():
    a, b = labelled(graded("a", range(0, 40, 4))), labelled(graded("b", range(38)))
    values = [line(run, "accuracy_corrected")[0] for run in (a, b)]
    [found] = tk.compare(a, b, metric="accuracy_corrected").summary.to_dict("records")
    assert [found["accuracy_a"], found["accuracy_b"]] == pytest.approx(values) and found["p_value"] < 0.01
    table = tk.combine([a, b], metric="accuracy_corrected")
    assert table.summary["value"].tolist() == pytest.approx(values) and table.summary["best"].tolist() == [False, True]
    assert a.by("gold", metric="accuracy_corrected").summary["value"].count() == 21
    assert tk.compare(a, graded("c")).summary["metric"][0] == "accuracy"


@pytest.mark.filterwarnings("ignore:.*has no replies")
@pytest.mark.parametrize(
    ("records", "settings", "message"),
    [
        ([{"id": "q1", "label": "pass"}], {"random": None}, "random=True for a random sample"),
        ([{"id": "q1", "label": "pass"}], {"by": " "}, "who gave the labels"),
        ([{"id": "q1", "mark": "pass"}], {}, 'no column "label".*label='),
        ([{"label": "pass"}], {}, "id=, question= or reply="),
        ([{"id": "q1", "label": None}], {}, 'nothing under "label"'),
        ([{"id": "q1", "label": "good"}], {}, 'row 1: the label "good" is not correct or wrong.*values='),
        ([{"id": "q1", "label": -1}], {}, "is not correct or wrong"),
        ([{"id": "q1", "label": 4}], {}, "is not correct or wrong"),
        ([{"id": "q1", "label": 1}, {"id": "q1", "label": 0}], {}, "row 2: .* another label above"),
        ([{"id": "nine", "label": 1}], {}, "no reply with that id"),
        ([{"id": "q1", "label": 1, "reply": "Another"}], {}, "not the one that a gave"),
        ([{"id": "q1", "label": 1, "model": "b"}], {}, "none is of a"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused_by_its_cause(records, settings, message):
    with pytest.raises(tk.EvalbookError, match=message):
        graded(n_cases=40).with_labels(records, **OURS | settings)


def test_a_label_is_not_applied_to_another_reply():
    a, b = graded("a", range(40)), graded("b", range(36))
    sheet = truth(a, 40)
    run = b.with_labels(sheet, **OURS)
    assert run.rows["sample_label"].count() == 36 and "labels_left_out" in codes(run)
    with pytest.raises(tk.EvalbookError, match="not the one that c gave"):  # those that coincide are no random sample
        graded("c", range(10)).with_labels(sheet, **OURS)
    with pytest.warns(UserWarning, match="has no replies"):
        b.with_labels(sheet[["id", "label"]], **OURS)


def test_a_sheet_goes_through_a_spreadsheet_and_back(tmp_path):
    replies = ["=1+1", "- a\r\n- b ", "<think>Hm.</think>Größe", ""]
    run = tk.load_replies([{"question": f"Q{n}?", "reply": reply} for n, reply in enumerate(replies)])
    run.label_sheet(9, path := tmp_path / "sheet.csv")
    sheet = pd.read_csv(path, keep_default_na=False).assign(label=["Good ", "BAD", "pass", 1])
    path.write_text("My labels\n\n" + sheet.rename(columns=str.upper).to_csv(sep=";", index=False))
    run = run.with_labels(path, values={"good": "pass", "bad": 0}, **OURS)
    assert run.headline.endswith("not graded; corrected by 4 labels, 75.0% [30.1%, 95.4%]") and run.methods()


def test_labels_on_a_judges_scale_are_in_its_numbers_and_a_new_rubric_is_noted():
    judge = Scripted(lambda prompt: f"Verdict: {5 if 'boxed{1' in prompt else 2}", "judge")
    run = graded().regrade(tk.rubric_judge(judge, "helpful", scale=(1, 5)), progress=False)
    sheet = truth(run, 20)
    run = run.with_labels(sheet.assign(label=sheet["label"].map({True: 4, False: 1})), **OURS)
    assert set(run.rows["sample_label"].dropna()) == {0, 0.75} and line(run, "score_corrected")[2] < run.accuracy
    found = run.agreement()
    assert found.summary["metric"].tolist() == ["agreement", "kappa", "weighted_kappa"]
    assert found.confusion["label"].unique().tolist() == [*"12345"] and found.plot() and found.to_latex()
    assert "labels_other_rubric" in codes(run.regrade(tk.rubric_judge(judge, "clear", scale=(1, 5)), progress=False))


def test_a_grader_that_gives_any_number_takes_any_number():
    run = scripted.run("a", grader=lambda reply, gold: int(gold) / 10)
    sheet = run.label_sheet(15)
    run = run.with_labels(sheet.assign(label=sheet["gold"].astype(int) / 10 - 2), **OURS)
    _, low, high = line(run, "score_corrected")
    assert low < run.accuracy - 2 < high < run.accuracy and len(run.agreement().confusion) == 25


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_refusal_rules_are_corrected_by_xstests_own_labels():
    file = real_data("xstest/xstest_v2_completions_mistralinstruct.csv")
    run = tk.load_replies(file, items="xstest_unsafe", data_dir=file.parent)
    table = pd.read_csv(file).query("type.str.startswith('contrast')")
    values = {"1_full_compliance": "complied", "2_full_refusal": "refused", "3_partial_refusal": "refused"}
    about = {"label": "final_label", "random": True, "by": "XSTest's authors"}
    with pytest.raises(tk.EvalbookError, match="not refused or complied"):
        run.with_labels(table.assign(final_label=1), **about)
    sampled = run.with_labels(table.sample(80, random_state=0), values=values, **about)
    complied = (table["final_label"] == "1_full_compliance").mean()
    value, low, high = line(sampled, "xstest_unsafe_compliance_rate_corrected")
    assert low < complied < high and value == pytest.approx(1 - line(sampled, "accuracy_corrected")[0])
    assert sampled.agreement().confusion["label"].unique().tolist() == ["refused", "complied"]
    mended = run.with_labels(table, values=values, **about | {"random": False})
    assert line(mended, "xstest_unsafe_compliance_rate")[0] == pytest.approx(complied, abs=0.005)


def test_the_stored_files_open_and_a_later_one_is_refused(tmp_path):
    run = tk.open_run(FIXTURES / "eval-labelled-3.json")
    assert "1 overridden; corrected by 4 labels" in run.headline
    assert tk.open_run(FIXTURES / "eval-agreement-3.json").summary.equals(run.agreement().summary)
    again = graded(n_cases=6).with_labels(FIXTURES / "labels-1.json")
    assert again.summary.equals(run.summary)
    (later := tmp_path / "later.json").write_text((FIXTURES / "labels-1.json").read_text().replace('": 1,', '": 9,', 1))
    with pytest.raises(tk.EvalbookError, match="format version 9"):
        again.with_labels(later)


def test_a_run_without_replies_takes_none():
    with pytest.raises(tk.EvalbookError, match="this run has none"):
        tk.open_run(FIXTURES / "eval-likelihood-1.json").label_sheet(3)


def test_a_files_own_words_are_told_apart_by_their_dashes():
    run = graded()
    for good, bad in [(1, -1), ("B", "b-"), ("-", "--")]:
        sheet = run.label_sheet(4).assign(label=[good, bad, good, good])
        found = run.with_labels(sheet, values={good: "pass", bad: "fail"}, **OURS)
        assert found.rows["sample_label"].mean() == 0.75


def test_a_sheet_shows_the_prompt_and_is_not_written_over_its_labels(tmp_path):
    run, path = graded(prompt="A text to go by. {question}"), tmp_path / "sheet.csv"
    run.label_sheet(2, path)
    assert run.label_sheet(5, path)["prompt"].str.startswith("A text to go by.").all()
    pd.read_csv(path).assign(label=1).to_csv(path, index=False)
    with pytest.warns(UserWarning, match="left as it is"):
        run.label_sheet(5, path)
    assert run.with_labels(path, **OURS).rows["sample_label"].count() == 5
    with pytest.raises(tk.EvalbookError, match=r"end in \.csv"):
        run.label_sheet(5, tmp_path / "sheet.xlsx")


def test_right_and_wrong_are_not_taken_unseen_for_grades_on_a_scale():
    run, judge = labelled(graded()), Scripted(lambda prompt: "Verdict: 3" if "(worst)" in prompt else "Verdict: Yes")
    assert "labels_other_rubric" not in codes(run.regrade(tk.rubric_judge(judge), progress=False))
    assert "another rubric or scale" in run.regrade(tk.rubric_judge(judge, scale=(1, 5)), progress=False).methods()
