"""The kernel's half of labelling in the row browser, and the judging notebook's form."""

import json

import pandas as pd
import pytest

import toolkit as tk
from tests.evaluation import scripted
from tests.evaluation.test_labels import codes, graded, truth
from tests.tail.world import Scripted
from tests.widgets.test_browser import lines, opened
from toolkit.widgets.judge import DEMO_LABELS, judge_form


def label(browser, count, word="correct"):
    for _ in range(count):
        browser.act({"at": browser.card["at"], "label": word})


def test_nothing_that_is_sent_while_labelling_depends_on_the_verdicts():
    def sent(verdict):
        judge = Scripted(lambda prompt: verdict(prompt), "judge")
        runs = graded("a"), graded("b", range(1, 40, 2))
        runs = [run.regrade(tk.rubric_judge(judge, "helpful"), progress=False) for run in runs]
        browser, states = tk.widgets.browse(runs, label=3), []
        for _ in range(6):
            states.append(json.dumps([browser.card, browser.page]) + browser._copy().partition(">")[2])
            label(browser, 1, "pass")
        return [*states, browser.card]

    states = sent(lambda _: "Fine. Verdict: Yes")
    assert states == sent(lambda prompt: "Unreadable" if "What is 1" in prompt else "Poor. Verdict: No")
    assert "Rubric" in states[0] and states[-1]["done"] == 6


def test_labels_are_saved_as_made_and_found_again_by_the_same_replies_only(tmp_path):
    path, run = tmp_path / "labels.json", graded()
    label(browser := tk.widgets.browse(run, label=10, labels=path), 4)
    browser.act({"go": 9})
    assert browser.card["at"] == 4  # none can be passed over
    browser.act({"go": 3})
    label(browser, 1, "wrong")
    assert "4 of the replies was labelled by the authors, with the grader's verdicts hidden" in run.methods()

    again = graded().regrade("number")
    assert tk.widgets.browse(again, label=10, labels=path).card["at"] == 4
    assert again.rows["sample_label"].equals(run.rows["sample_label"]) and run.rows["sample_label"].sum() == 3
    first = int(run.label_sheet(1)["id"][0][1:])
    other = graded("b", {*range(0, 40, 2)} ^ {first})
    tk.widgets.browse(other, labels=path)
    assert list(other.metrics) == ["accuracy"] and "labels_waiting" in codes(other)


def test_the_sample_grows_and_passes_over_replies_that_a_table_has_labelled():
    run = graded()
    run = run.with_labels(truth(run, 35), random=True, by="model-labelled")
    label(browser := tk.widgets.browse(run, label=2, by="me"), 2)
    assert browser.card["more"] == 3
    browser.act({"go": 5})
    label(browser, 3)
    assert browser.card["more"] == 0 and "model-labelled (35)" in run.methods() and "5 of them with" in run.methods()


def test_an_override_is_marked_can_be_undone_and_is_no_label(tmp_path):
    run, path = scripted.run("a", range(0, 40, 2), failing=[5]), tmp_path / "labels.json"
    before, browser = run.rows, tk.widgets.browse(run, labels=path)
    place = int(run.rows.index[run.rows["id"] == "q1"][0])
    browser.act({"place": place, "override": "correct"})
    assert (
        lines(browser, show="overridden")["q1"][-1] == "correct, overridden" and run.rows["sample_label"].count() == 0
    )
    assert [opened(browser)[name] for name in ("grader gave", "override")] == [
        "wrong",
        "correct, labelled by the authors",
    ]
    saved = tk.open_run(run.save(tmp_path / "run.json"))
    browser.act({"place": place, "override": None})
    pd.testing.assert_frame_equal(run.rows, before)
    tk.widgets.browse(saved, labels=path)
    pd.testing.assert_frame_equal(saved.rows, before)
    lines(browser, show="error")
    assert "choices" not in browser.read(browser.page["lines"][0]["line"])["sides"][0]


def test_a_label_that_cannot_be_saved_is_not_taken_and_no_other_file_is_written_over(tmp_path):
    run, path = graded(), tmp_path / "labels.json"
    browser = tk.widgets.browse(run, label=3, labels=path)
    path.write_text("id,label\n")
    for attempt in (lambda: label(browser, 1), lambda: tk.widgets.browse(run, labels=path)):
        with pytest.raises(tk.EvalbookError, match="with_labels reads a table"):
            attempt()
    assert "label_log" not in run.rows and path.read_text() == "id,label\n"
    with pytest.raises(tk.EvalbookError, match="evaluation's replies"):
        tk.widgets.browse(run.rows, label=3)


def test_the_demos_labels_go_only_with_its_rubric_and_its_replies(project):
    given = {"model": "a", "other_model": "b", "judge_model": "c", "label_file": "only in the demo"}
    form, table = judge_form(given), pd.read_csv(DEMO_LABELS)
    for model, own in table.groupby("model"):
        replies = {item.question: dict(own[["id", "reply"]].to_numpy()).get(item.id) for item in tk.load("demo_open")}
        same = Scripted(lambda prompt, replies=replies: replies[prompt.partition("\n")[0]] or "Hm.", model)
        run = form.labelled(tk.evaluate(same, "demo_open", progress=False))
        assert set(own["id"]) == set(run.label_sheet(20)["id"])
        assert "20 of the replies was model-labelled" in run.methods()
    with pytest.warns(UserWarning, match="of other replies"):
        run = form.labelled(tk.evaluate(Scripted(lambda _: "Hm."), "demo_open", progress=False))
    assert "label_log" not in run.rows and judge_form(given | {"rubric": "clear"})["file"] == {}
    assert (
        "rubric=['helpful', 'clear'], scale=(1, 5)"
        in judge_form(given | {"rubric": "Helpful, clear", "scale": "1-5"}).code
    )


def test_three_runs_judged_in_pairs_are_browsed_model_by_model():
    runs = [graded(name, n_cases=4) for name in "abc"]
    browser = tk.widgets.browse(tk.pairwise(*runs, judge=lambda *_: "first", progress=False))
    assert sorted(browser.plan["runs"]) == [*"abc"] and len(lines(browser)) == 4
    assert opened(browser)["against"] == "b" and not browser.plan["labelling"]
