"""The user's own questions, with evidence quoted from the text."""

from collections import Counter

import pandas as pd
import pytest

import toolkit as tk
from tests.tail.world import build, run, sides, story

TYPESET = "“The ﬁrst har-\r\nbour wasn’t\u00a0built—so they say—by Zoë,” said the Straße’s clerk."


def asked(station, **changes):
    row = {"question": f"Who keeps station {station}?", "A": f"Name{station}x", "B": "Ada", "C": "Bram", "answer": "A"}
    return row | {"evidence": f"The keeper of station {station} is Name{station}x."} | changes


ROWS = [asked(station) for station in (0, 20, 40, 60, 80, 119)]


def test_they_are_laid_out_at_every_length_and_depth_with_balanced_keys():
    bench = build(questions=ROWS)
    assert len(bench.windows) == 36 and Counter(bench.rows["answer"]) == dict.fromkeys("ABC", 2)
    for record in bench.to_tail():
        before, after = map(len, sides(record))
        assert abs(100 * before / (before + after) - record["depth"]) <= 5
        assert 0.95 <= len("".join(record["whole_document"])) / record["document_length"] <= 1
        assert record["QA"]["options"][record["QA"]["answer"]] in record["context"]
    result = run(bench=bench)
    assert result.rows["correct"].all() and result.chance == pytest.approx(1 / 3)
    assert "questions are our own" in result.methods() and set(bench.rows["kind"]) == {"own"}
    assert sorted(Counter(bench.drop(*bench.rows.query("answer == 'A'")["id"]).rows["answer"]).values()) == [1, 1, 2]


def test_every_kind_of_table_gives_the_same_benchmark(tmp_path):
    frame, expected = pd.DataFrame(ROWS), build(questions=ROWS).to_tail()
    frame.rename(columns={"evidence": " Quote"}).to_csv(tmp_path / "q.csv", sep=";", index=False, lineterminator="\r\n")
    frame.to_json(tmp_path / "q.jsonl", orient="records", lines=True)
    frame.to_excel(tmp_path / "q.xlsx", index=False, startrow=2)
    frame.rename(columns={"question": "ask"}).to_csv(tmp_path / "odd.txt", index=False)
    with pytest.raises(tk.EvalbookError, match=r"question=.*questions=tk\.load\(.*odd\.txt"):
        build(questions=tmp_path / "odd.txt")
    for source in (frame, tk.load(tmp_path / "odd.txt", question="ask"), *map(str, tmp_path.glob("q.*"))):
        bench = build(questions=source)
        assert bench.to_tail() == expected
    assert tk.open_run(bench.save(tmp_path / "b.json")).headline.startswith("6 questions from q, in 36 windows")


@pytest.mark.parametrize(
    "quoted",
    [
        TYPESET,
        "\"The first harbour wasn't built - so they say -- by Zoe\u0308,\"\nsaid the STRASSE's  clerk. ",
        [TYPESET],
    ],
)
def test_evidence_is_found_however_it_was_copied_and_the_text_is_kept(quoted):
    bench = build([story(10), f"Rain. {TYPESET} Wind."], questions=[asked(1, evidence=quoted)], lengths=[600])
    assert bench.rows.loc[0, ["evidence", "document"]].tolist() == [TYPESET[1:], 1]


def test_every_fault_is_named_at_once_before_a_tokenizer_loads(tmp_path):
    rows = [
        asked(1),
        asked(2, evidence="The keeper of station 2 is Somebody else entirely."),
        asked(3, evidence="The keeper\nof station"),
        asked(4, evidence=""),
        asked(1),
        asked(5, B="Bram"),
        asked(6, evidence='"-"'),
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "q.csv", index=False)
    with pytest.raises(tk.EvalbookError) as error:
        build(questions=tmp_path / "q.csv", tokenizer="./no-such-tokenizer")
    faults = [
        'not in the text; it departs from it at "Somebody else',
        "more than once",
        "is missing",
        "repeats q.csv, row 2",
    ]
    faults += ["two options are the same", "not in the text"]
    for row, (line, fault) in enumerate(zip(str(error.value).splitlines(), faults, strict=True), 3):
        assert line.startswith(f"q.csv, row {row}: ") and fault in line


def test_a_passage_that_is_repeated_with_other_line_breaks_counts_twice():
    with pytest.raises(tk.EvalbookError, match="more than once"):
        build([story(), "The keeper of\nstation 1 is Name1x."], questions=[asked(1)])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"questions": [{"question": "Who?", "answer": "Ada", "evidence": "Name1x"}]}, "need options"),
        (
            {"questions": [{"question": "Who?", "A": "x", "B": "y", "answer": "A", "source": "z"}]},
            '"evidence".*"source"',
        ),
        ({"questions": [asked(1, evidence=story(5))]}, "row 1: a window of 600 tokens is too short.*quote less"),
        ({"questions": [asked(1, evidence=["Name1x", "Name2x"])]}, "one piece"),
        ({"questions": []}, "no rows"),
        ({"questions": "nowhere.csv"}, "no such file"),
        ({"questions": "10"}, "whole number"),
        ({"questions": ROWS, "kind": "count"}, "choose one"),
        ({"questions": ROWS, "generator": "./no-such-model"}, "choose one"),
    ],
)
def test_bad_questions(settings, message):
    with pytest.raises(tk.EvalbookError, match=message):
        build(**settings)


def test_options_that_refer_to_each_other_stay_in_place_and_kinds_are_the_users():
    rows = [asked(n, C=text, Kind="count") for n, text in enumerate(["All of the above", "A and B", "Option B"] * 2)]
    bench = build(questions=[*rows, asked(9, C=None)])
    assert bench.rows["answer"].tolist() == ["A"] * 7 and bench.rows["kind"].tolist() == ["count"] * 6 + ["own"]
    assert run(bench=bench).rows["correct"].all()
