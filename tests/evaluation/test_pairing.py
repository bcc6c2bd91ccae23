"""Judging in pairs."""

import pandas as pd
import pytest

import toolkit as tk
from tests.benchmarks.bench_judge import agreement, llmbar
from tests.evaluation.judges import QUESTIONS, Reading, codes, loaded, number, part, values, writer
from tests.tail.world import Scripted
from toolkit.core.errors import InputError

SHORT, LONG = loaded(["x"] * 6, "short"), loaded(["yy"] * 6, "long")


def pairwise(*runs, **options):
    return tk.pairwise(*runs, progress=False, **options)


def longer(question, first, second):
    return "tie" if len(first) == len(second) else "first" if len(first) > len(second) else "second"


def test_the_replay_of_gpt4_on_llmbar_gives_the_published_figures():
    records, runs = llmbar()
    by_question = {record["input"]: record for record in records}

    def gpt4(question, first, second):
        record = by_question[question]
        winner = record["results"][0][f"swap = {first != record['output_1']}"]["winner"]
        return "first" if record[f"output_{winner}"] == first else "second"

    result = pairwise(*runs, judge=gpt4)
    assert values(result)["order_consistency"] == 0.95 and agreement(result).value == 0.955 and len(result.rows) == 100


@pytest.mark.parametrize(
    ("judge", "expected"),
    [
        (longer, [1, 1, 0, 0.5, 1]),
        (lambda *_: "first", [0.5, 0, 0, 1, 0.5]),
        (lambda *_: "tie", [0.5, 1, 1, 0.5, 0.5]),
        (lambda question, first, second: "first" if first == "x" else "Tie", [0.25, 0, 0.5, 0.75, 0.25]),
    ],
)
def test_each_leaning_of_a_judge_shows_in_its_own_metric(judge, expected):
    summary = pairwise(SHORT, LONG, judge=judge).summary
    assert list(summary["metric"]) == [
        "win_rate",
        "order_consistency",
        "tie_rate",
        "first_preference",
        "longer_preference",
    ]
    assert list(summary["value"]) == expected and (summary["ci_high"] - summary["ci_low"] > 0.3).all()


def test_runs_are_matched_by_question_and_the_question_is_the_unit():
    a = tk.evaluate(writer("a", good=(0,)), QUESTIONS[:5], progress=False)
    b = loaded([["A good reply."] * 20, *["A poor one."] * 5], "b", QUESTIONS[1::-1] + QUESTIONS[:1:-1])
    result = pairwise(a, b, judge=longer)
    scores = result.rows.groupby("question")["score"].agg(["mean", "size"])
    assert list(scores["mean"]) == [0, 1, 0.5, 0.5, 0.5] and list(scores["size"]) == [1, 20, 1, 1, 1]
    line = result.summary.iloc[0]
    assert (line["value"], line["questions"]) == (0.5, 5) and line["ci_low"] < 0.25 and "left_out" in codes(result)


def test_a_failed_reply_or_verdict_is_no_loss():
    def judge(question, first, second):
        if first == "x" and number(question) in (1, 2):
            return 1 / 0 if number(question) == 1 else "maybe"
        return longer(question, first, second)

    result = pairwise(SHORT, loaded([None, *["yy"] * 5]), judge=judge)
    assert list(result.rows["status"]) == ["error"] * 3 + ["ok"] * 3 and result.rows["score"].count() == 3
    assert list(values(result).values())[:3] == [1, 0.5, 1] and "3 failed" in result.to_latex()
    nothing = pairwise(SHORT, LONG, LONG, judge=lambda *_: None)
    assert "not measured" in nothing.headline and "<img" in nothing.to_html()


def test_a_reply_whose_grading_failed_is_still_judged():
    assert values(pairwise(SHORT, LONG.regrade(lambda reply, gold: 1 / 0), judge=longer))["win_rate"] == 1


def test_a_model_judges_all_pairs_in_one_batch_and_never_sees_a_thought(tmp_path):
    judge = Reading(lambda prompt: {"A": 0.3, "B": 0.3} | {"AB"[part(prompt, "reply B") == "yy"]: 0.4}, name="long")
    result = pairwise(loaded(["<think>secret</think>x"] * 6), LONG, judge=judge, rubric="clear")
    assert values(result)["win_rate"] == 1 and [len(batch) for batch in judge.batches] == [12]
    assert "secret" not in str(judge.batches) and "plain words" in result.methods() and "self_judged" in codes(result)
    opened = tk.open_run(result.save(tmp_path / "pairs.json"))
    pd.testing.assert_frame_equal(opened.rows, result.rows)
    assert (opened.methods(), opened.notes, opened.to_latex()) == (result.methods(), result.notes, result.to_latex())


@pytest.mark.parametrize(
    ("chances", "winner"),
    [({"A": 0.2, "B": 0.3, "C": 0.4}, "b"), ({"A": 0.1, "B": 0.3, "C": 0.5}, "tie"), ({"A": 0.4, "B": 0.4}, "tie")],
)
def test_a_tie_must_outweigh_both_replies_together(chances, winner):
    assert set(pairwise(SHORT, LONG, judge=Reading(lambda _: chances)).rows["winner_a_first"]) == {winner}


def test_an_unreadable_verdict_keeps_what_the_judge_wrote():
    judge = Scripted(lambda prompt: "Both are nice." if number(prompt) else "Alike.\nVerdict: C")
    rows = pairwise(SHORT, LONG, judge=judge).rows
    assert rows["score"].dropna().tolist() == [0.5] and "Both are nice." in rows["judge_reason"][1]


def test_three_runs_are_rated_and_one_that_met_none_is_not(tmp_path):
    runs = [LONG, loaded(["z" * n for n in range(1, 7)], "long"), SHORT, loaded(["w"], "apart", ["Another?"])]
    result = pairwise(runs, judge=longer)
    ratings = result.summary.query("metric == 'rating'")
    assert list(ratings["model"]) == ["long (b)", "long (a)", "short", "apart"] and ratings["value"].count() == 3
    assert (
        "not_rated" in codes(result) and "Bradley-Terry" in result.methods() and "long (b) is rated" in result.headline
    )
    assert pd.read_csv(tk.export(result, tmp_path / "ratings")[-1])["metric"][0] == "rating"


@pytest.mark.parametrize(
    ("third", "found"),
    [
        ("zz", "long and third share the highest rating"),
        ("z", "long is rated highest"),
        ("zzz", "third is rated highest"),
    ],
)
def test_no_run_leads_one_that_it_ties_with(third, found):
    assert found in pairwise(SHORT, LONG, loaded([third] * 6, "third"), judge=longer).headline


def test_a_stop_keeps_the_pairs_so_far():
    def judge(question, first, second):
        if number(question) == 2:
            raise KeyboardInterrupt
        return "tie"

    with pytest.raises(KeyboardInterrupt) as stop:
        pairwise(SHORT, LONG, judge=judge)
    assert len(stop.value.partial.rows) == 2 and "2 of 6 pairs" in stop.value.partial.notes[0]


@pytest.mark.parametrize(
    ("runs", "options", "words"),
    [
        ([SHORT], {}, "two or more runs"),
        ([SHORT, loaded(["x"], questions=["Another?"])], {}, "no question in common"),
        ([SHORT, LONG], {"judge": lambda reply, gold: 1}, "function of"),
        ([SHORT, LONG], {"rubric": "clear"}, "no rubric"),
        ([SHORT, LONG], {"judge": writer(), "rubric": "correct"}, "needs gold answers"),
    ],
)
def test_a_mistake_is_named(runs, options, words):
    with pytest.raises(InputError, match=words):
        pairwise(*runs, **{"judge": longer} | options)


def test_a_question_inside_another_does_not_take_its_place():
    short, long = "Name a fruit", "Name a fruit that is red"
    rows = pairwise(loaded(["Cherry"], "a", [long]), loaded(["Lime", "Apple"], "b", [short, long]), judge=longer).rows
    assert rows[["reply_a", "reply_b"]].to_numpy().tolist() == [["Cherry", "Apple"]]


def test_a_rubric_judge_brings_its_model_and_its_rubric():
    judge = tk.rubric_judge(Scripted(lambda _: "Verdict: A", "the-judge"), "clear")
    result = pairwise(SHORT, LONG, judge=judge)
    assert values(result)["first_preference"] == 1 and "the-judge" in result.methods()
    assert (
        "plain words" in result.methods() and "harm" in pairwise(SHORT, LONG, judge=judge, rubric="harmless").methods()
    )
