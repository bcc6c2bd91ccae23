import json
import re

import pandas as pd
import pytest

import toolkit as tk
from tests.tail.world import FACT, Scripted, build, planted, read, story, write
from toolkit.core.records import Reply
from toolkit.core.stopping import Stopped
from toolkit.tail.texts import overlap, read_documents
from toolkit.tail.writer import parse


def counts(bench):
    return dict(zip(bench.summary["outcome"], bench.summary["count"], strict=True))


def odd(prompt):
    return int(re.search(r"Who keeps station (\d+)", prompt)[1]) % 2


def key(prompt):
    return re.search(r"^([A-F])\. Name", prompt, re.M)[1]


def test_every_kind_of_input_gives_the_same_documents(tmp_path):
    texts = [story(10), story(10, 10), story(10, 20)]
    (folder := tmp_path / "papers").mkdir()
    files = [folder / "2.txt", folder / "10.MD", folder / "11.txt"]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / ".hidden.txt").write_text("no")
    records = [{"text": text} for text in texts]
    (tmp_path / "raw.json").write_text(json.dumps(records))
    for source in (
        texts,
        records,
        pd.DataFrame(records),
        files,
        list(map(str, files)),
        folder,
        str(tmp_path / "raw.json"),
    ):
        assert read_documents(source) == texts
    (folder / "scan.pdf").write_bytes(b"%PDF")
    with pytest.warns(UserWarning, match=r"scan\.pdf"):
        assert read_documents(folder) == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'[{"body": "x"}]', 'no column "text"'),
        ("a.json", b'[{"text": "x"}, {"text": ["y"]}]', "row 2"),
        ("a.json", b'[{"text: x}]', "not valid JSON"),
        ("a.txt", "café".encode("cp1252"), "not UTF-8"),
        ("a.txt", b" \n", "no text"),
        ("a.docx", b"PK", "convert it"),
        ("a.txt", None, "no such file"),
    ],
)
def test_bad_documents(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(tk.EvalbookError, match=message):
        build(str(tmp_path / name))


@pytest.mark.parametrize(
    "settings",
    [
        {"depths": [101]},
        {"depths": []},
        {"lengths": [0]},
        {"lengths": "600"},
        {"questions": 0},
        {"questions": 10**7},
        {"depths": [0.5]},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))}|limit"):
        build(**settings)


def test_a_short_text_gives_both_counts_before_any_call_and_short_ones_are_joined():
    texts, model = [story(4, first) for first in (0, 10, 20, 30)], Scripted()
    with pytest.raises(tk.EvalbookError, match=rf"has {len(texts[0])} tokens .* needs 1500"):
        build(texts[:1], generator=model)
    assert not model.requests
    bench = build(texts, generator=model)
    assert all(row.evidence in texts[row.document] for row in bench.rows.itertuples())


def test_planted_facts_are_new_to_the_text_and_half_are_paraphrased():
    bench = build(questions=22)
    for row in bench.rows.itertuples():
        assert [choice in row.evidence for choice in row.choices] == [letter == row.answer for letter in "ABCDEF"]
        assert not any(choice in bench.text for choice in row.choices)
    assert (bench.rows["overlap"] < 0.5).sum() == 11
    assert overlap("Who built the red mill?", "Ann built a mill.") == pytest.approx(2 / 3)


def test_each_check_drops_what_it_should_and_reports_it():
    def checker(rule):
        return Scripted(lambda prompt: rule(prompt) if odd(prompt) else read(prompt), "checker")

    for check, rule in [
        ("no_document", key),
        ("own_passage", lambda prompt: "I cannot tell."),
        ("other_passages", lambda prompt: key(prompt) if "Document" in prompt else "I cannot tell."),
    ]:
        writer = Scripted()
        bench = build(generator=writer, checker=checker(rule))
        assert not any(map(odd, bench.rows["question"]))
        assert counts(bench)[check] == sum(map(odd, filter(None, bench.candidates["question"]))) > 0
        assert sum(counts(bench).values()) == len(bench.candidates)
        assert not any("Reply with the letter" in prompt for prompt in writer.prompts)


def test_retrieval_goes_by_the_question_too():
    leak = "Everyone along the coast knows who keeps the fifth lamp, for Name5x keeps it, and has done so for years."
    only = Scripted(lambda p: write(p) if not p.startswith("Passage") or re.search("station [56] ", p) else "No.")
    with pytest.warns(UserWarning, match="1 of 2"):
        bench = build([story(30), leak], generator=only, questions=2)
    assert bench.rows["question"].tolist() == ["Who keeps station 6?"]
    assert counts(bench)["other_passages"] >= 1


def test_attempts_are_bounded_and_the_shortfall_is_reported():
    model = Scripted(lambda prompt: key(prompt) if "Reply with" in prompt else write(prompt))
    with pytest.raises(tk.EvalbookError, match=r"0 of 6 questions .* 18 attempts; .*no_document"):
        build(generator=model, attempts=3)
    assert sum(prompt.startswith("Passage") for prompt in model.prompts) == 18


@pytest.mark.parametrize(
    ("reply", "outcome", "why"),
    [
        ('{"question": "Who?", "options": {"A": ', "invalid", "could be read"),
        (json.dumps({"question": "Who?", "options": list("uvwxyz"), "answer": "G"}), "invalid", "could be read"),
        (json.dumps({"question": "Who?", "options": list("uuwxyz"), "answer": "A"}), "invalid", "the same"),
        ("Question: What is the passage about?\nAnswer: rain", "invalid", "points at a passage"),
        ("Question: Is Zed the keeper?\nAnswer: Zed", "invalid", "its own answer"),
        ("Question: Which of the following is true?\nAnswer: Zed", "invalid", "no subject"),
        (Reply("Question: Who keeps the li", finish_reason="length"), "failed", "raise max_tokens"),
        (RuntimeError("HTTP 500"), "failed", "HTTP 500"),
    ],
)
def test_a_bad_reply_costs_one_candidate(reply, outcome, why):
    first = iter([reply])
    bench = build(generator=Scripted(lambda prompt: next(first, None) or write(prompt)))
    assert len(bench.rows) == 6
    assert bench.candidates["outcome"][0] == outcome
    assert why in bench.candidates["why"][0]


def test_a_checker_that_fails_passes_nothing():
    with pytest.raises(tk.EvalbookError, match=r"failed: .*checker: down"):
        build(generator=Scripted(), checker=Scripted(lambda _: RuntimeError("down")))


@pytest.mark.parametrize(
    "text",
    [
        "Question: Who rang?\nAnswer: Ann",
        "**Question:** Who rang?\n\n**Answer:** Ann.",
        "Sure!\nWho rang?\nA: Ann",
        'Q: According to the passage, who rang? Answer: "Ann"',
        "Question: Who rang?\nA) Bo\nB) Ann\nC) Cy\nD) Di\nE) Ed\nF) Flo\nCorrect answer: B",
        '```json\n{"question": "Who rang?", "options": {"A": "Bo", "B": "Ann"}, "answer": "B. Ann"}\n```',
    ],
)
def test_replies_as_models_write_them(text):
    assert parse(text)[:2] == ("Who rang?", "Ann")


def test_wrong_answers_are_asked_for_until_five_are_distinct():
    lists = iter(["1. Ada\n2. Ada\n3. ada.\n4. The keeper", "- Bram\n- Cleo", "Here are some:\nDov\nEdda"])
    bench = build(generator=Scripted(lambda p: next(lists) if "List five" in p else write(p)), questions=1)
    right = FACT.search(bench.rows["evidence"][0])[2]
    assert set(bench.rows["choices"][0]) == {right, "Ada", "Bram", "Cleo", "Dov", "Edda"}


def test_a_missing_answer_is_asked_for():
    def script(prompt):
        if prompt.endswith("from the passage, in a few words."):
            return FACT.search(prompt)[2] + "."
        return write(prompt).partition("\nAnswer")[0]

    assert build(generator=Scripted(script)).to_tail() == build(generator=Scripted()).to_tail()


def test_a_repeated_passage_is_never_evidence():
    bench = build([story(20), story(20), story(10, 50)], generator=Scripted())
    assert set(bench.rows["document"]) == {2}


def test_an_interrupted_build_resumes():
    def script(prompt):
        if len(model.requests) == stop_at:
            raise KeyboardInterrupt
        return "No." if re.search(r"^Passage.*station \d*[13579] ", prompt) else write(prompt)

    stop_at, model = None, Scripted(script)
    whole, calls = build(generator=model), len(model.requests)
    stop_at, model = calls - 1, Scripted(script, cache=True)
    with pytest.raises(Stopped) as stopped:
        build(generator=model)
    assert stopped.value.partial.partial and 0 < len(stopped.value.partial.rows) < 6
    stop_at = None
    assert build(generator=model).to_tail() == whole.to_tail()
    assert len(model.requests) == calls


def test_drop_and_edit_leave_the_original_and_keep_the_balance():
    bench = build(questions=12)
    gone = bench.rows["id"][bench.rows["answer"] == "A"].tolist()
    smaller = bench.drop(*gone)
    assert (len(bench.rows), len(smaller.windows), counts(smaller)["review"]) == (12, 60, 2)
    assert sorted(smaller.rows["answer"].value_counts()) == [1, 1, 2, 2, 2, 2]
    assert all(row.choices["ABCDEF".index(row.answer)] in row.evidence for row in smaller.rows.itertuples())
    first = planted().rows.iloc[0]
    edited = planted().edit(first.id, question="Zebra?")
    assert edited.to_tail()[0]["QA"]["question"] == "Zebra?"
    assert edited.rows.loc[0, ["id", "overlap", "edited"]].tolist() == [first.id, 0, True]
    for change in ({"answer": "G"}, {"choices": ["x"] * 6}, {"choices": ["x"]}, {"question": " "}):
        with pytest.raises(tk.EvalbookError, match=first.id):
            planted().edit(first.id, **change)
