"""Planted questions need reading: readers that cheat are at chance, and one that follows the evidence never errs."""

import functools
import json
import re
from collections import Counter

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

import toolkit as tk
from tests import tiny
from tests.shared import ROOT, SMOL
from tests.tail.world import CHARACTERS, build, follow, run, story
from toolkit.tail import facts
from toolkit.tail.texts import content_words, words

KINDS = ["lookup", "no_overlap", "multi_hop", "count"]
CHINESE = "".join(f"第{n}站的看守人每天早上都去河边打水。" for n in range(400))


@functools.cache
def real(kinds=tuple(KINDS), questions=12, seed=0):
    """The language reference is full of small numbers, which are the options of a count."""
    return build("demo", kind=kinds, questions=questions, lengths=[1300, 3000], depths=[0, 30, 50, 100], seed=seed)


def nearest(text, option, place):
    return min((abs(found.start() - place) for found in re.finditer(option, text)), default=len(text))


def subject(record):
    return max(re.findall(r"\w+", record["QA"]["question"])[1:], key=lambda word: (word.istitle(), len(word)))


CHEATS = {  # each takes the option with the least of this, and the earlier letter in a tie
    "most often": lambda text, option, record: -text.count(option),
    "least often": lambda text, option, record: text.count(option),
    "first": lambda text, option, record: text.find(option),
    "last": lambda text, option, record: -text.rfind(option),
    "longest": lambda text, option, record: -len(option),
    "no document": lambda text, option, record: 0,
    "no document, smallest": lambda text, option, record: option,
    "no document, middling": lambda text, option, record: abs(
        sorted(record["QA"]["options"].values()).index(option) - 3
    ),
    "at the depth": lambda text, option, record: nearest(text, option, len(text) * record["depth"] / 100),
    "in the middle": lambda text, option, record: nearest(text, option, len(text) / 2),
}


def scores(bench, cheat):
    """Its accuracy in each cell, for each kind."""
    kinds, rows = bench.rows.set_index("id")["kind"], []
    for id, record in zip(bench.windows["id"], bench.to_tail(), strict=True):
        text, options = "".join(record["whole_document"]), record["QA"]["options"]
        pick = min(options, key=lambda letter: cheat(text, options[letter], record))
        rows.append((kinds[id], record["document_length"], record["depth"], pick == record["QA"]["answer"]))
    return pd.DataFrame(rows).groupby([0, 1, 2])[3].mean()


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_is_at_chance_in_every_cell(cheat):
    assert scores(real(), CHEATS[cheat]).tolist() == pytest.approx([1 / 6] * 32)
    for questions in (8, 10):  # a set is left unfinished
        assert (scores(real(questions=questions, seed=questions), CHEATS[cheat]) - 1 / 6).abs().max() < 0.1


@pytest.mark.parametrize("questions", [4, 5, 7])
def test_the_first_and_the_last_fact_are_near_chance_with_fewer_questions(questions):
    bench = build(kind=KINDS[:3], questions=questions, lengths=[1300])
    for cheat in ("first", "last"):
        assert (scores(bench, CHEATS[cheat]) - 1 / 6).abs().max() < 0.1


def test_a_chain_is_not_solved_from_where_its_subject_stands():
    def beside(text, option, record):
        return nearest(text, option, text.find(subject(record)))

    def after(text, option, record):
        return (text.find(option) - text.find(subject(record))) % len(text)

    def in_step(text, option, record):
        first, _, second = record["context"].partition("\n")
        return abs(first.partition(subject(record))[0].count(".") - second.partition(option)[0].count("."))

    for cheat in (beside, after, in_step):
        assert scores(real(), cheat)["multi_hop"].tolist() == pytest.approx([1 / 6] * 8)
    assert set(scores(real(), after)["lookup"]) == {1}


def test_the_cheats_do_beat_a_single_fact():
    assert set(scores(real(("single",)), CHEATS["most often"])) == {1}


def test_the_default_has_a_fact_for_each_option():
    bench = tk.tail.build([story()], lengths=[600], tokenizer=CHARACTERS)
    assert set(bench.rows["kind"]) == {"lookup"} and len(bench.rows) == 10
    for record in bench.to_tail():
        assert ["".join(record["whole_document"]).count(one) for one in record["QA"]["options"].values()] == [1] * 6


def test_a_reader_that_follows_the_evidence_is_always_right():
    """So many questions use every sentence that there is."""
    many = build(kind=[*KINDS, "single"], rivals=1, questions=2 * len(facts.FACTS), lengths=[400], depths=[50])
    for bench in (real(), many):
        result = run(follow, bench)
        assert result.rows["correct"].all()
        assert result.controls.groupby("control")["correct"].mean().to_dict() == {"evidence_only": 1, "no_document": 0}


def test_no_question_of_no_overlap_shares_a_content_word_with_any_fact_of_its_form():
    for fact, question, listed in facts.ASSOCIATIONS:
        pairs = [pair.split(": ") for pair in listed.split("; ")]
        asked = {word for _, meant in pairs for word in content_words(question.format(meant))}
        assert len(pairs) == 8 and not asked & {word for said, _ in pairs for word in words(fact.format(said, v=""))}
    assert set(real().rows.query("kind == 'no_overlap'")["overlap"]) == {0}


def test_keys_are_balanced_in_each_kind_and_over_all():
    rows = real(questions=10, seed=10).rows
    for part in (rows, *(part for _, part in rows.groupby("kind"))):
        counts = Counter(part["answer"])
        assert len(counts) == 6 and max(counts.values()) - min(counts.values()) <= 1


def measured(bench, count):
    """Each window is counted again from its exported text. Gives the depth of each line of its evidence."""
    for record, window in zip(bench.to_tail(), bench.windows.itertuples(), strict=True):
        text, lines = "".join(record["whole_document"]), record["context"].split("\n")
        assert (
            0.95 * window.length <= count(text) <= window.length
            and abs(count(text) - window.tokens) <= len(text) // 1500
        )
        assert [text.count(line) for line in lines] == [1] * len(lines)
        filler = "".join(piece for piece in record["whole_document"] if piece not in lines)
        assert filler in bench.text * 2
        before = [text[: text.index(line)] for line in lines]
        yield (
            window.depth,
            [
                100 * count(functools.reduce(lambda t, line: t.replace(line, ""), lines, one)) / count(filler)
                for one in before
            ],
        )


@settings(max_examples=25)
@given(st.sampled_from(KINDS), st.integers(1, 5), st.integers(1200, 2200), st.integers(0, 100), st.integers(0, 1000))
def test_every_fact_is_in_the_window_once_and_the_depth_is_as_documented(kind, rivals, length, depth, seed):
    bench = build(story(20), kind=kind, rivals=rivals, lengths=[length], depths=[depth], questions=1, seed=seed)
    [(_, depths)] = measured(bench, len)
    assert len(bench.rows["choices"][0]) == rivals + 1 and abs(depths[len(depths) // 2] - depth) <= 5
    if kind == "multi_hop":
        assert 35 <= abs(depths[0] - depths[1]) <= 65
    if kind == "count" and rivals > 3:
        assert depths == sorted(depths) and depths[0] < 20 and depths[-1] > 80


@pytest.mark.parametrize(
    ("text", "name"), [("demo", SMOL), ("demo", "openai-community/gpt2"), (CHINESE, SMOL)], ids=["smol", "gpt2", "zh"]
)
def test_real_tokenizers(text, name):
    counter = AutoTokenizer.from_pretrained(name)
    bench = build(text, kind=KINDS, lengths=[400, 3000], questions=1, tokenizer=counter)
    for depth, depths in measured(bench, functools.cache(lambda text: len(counter.encode(text, verbose=False)))):
        assert abs(depths[len(depths) // 2] - depth) <= 5


def test_every_kind_is_saved_exported_and_read_back(tmp_path):
    bench = build(kind=[*KINDS, "single"], questions=2, lengths=[1300], depths=[0, 100])
    records = json.loads(json.dumps(bench.to_tail()))
    assert tk.open_run(bench.save(tmp_path / "saved.json")).to_tail() == records
    (tmp_path / "QA.json").write_text(json.dumps(records))
    assert tk.open_run(tmp_path / "QA.json").to_tail() == records
    result = tk.open_run(run(follow, bench).save(tmp_path / "run.json"))
    assert result.benchmark.to_tail() == records
    assert run(follow, tmp_path / "QA.json").rows["correct"].all()
    assert run(follow, bench.drop(bench.rows["id"][0])).rows["correct"].all()
    chain = next(record for record in records if "\n" in record["context"])
    chain["whole_document"].remove(chain["context"].split("\n")[0])
    assert run(follow, [chain]).rows["status"].tolist() == ["error"]


def test_version_3_opens_and_only_scattered_facts_need_it(tmp_path):
    bench = tk.open_run(ROOT / "tests/fixtures/tail-benchmark-3.json")
    assert set(bench.rows["kind"]) == set(KINDS) and run(follow, bench).rows["correct"].all()
    assert [len("".join(record["whole_document"])) for record in bench.to_tail()] == bench.windows["tokens"].tolist()
    for one, version in [(bench, 3), (build(kind="lookup"), 2)]:
        for stored in (one, run(follow, one)):
            assert json.loads(stored.save(tmp_path / "b.json").read_text())["version"] == version


@pytest.mark.parametrize("sentence", ["यह एक छोटा वाक्य है।", "یہ ایک چھوٹا جملہ ہے۔", "Սա կարճ նախադասություն է։"])
def test_facts_stand_between_sentences_in_other_scripts(sentence):
    [record] = build(f"{sentence} " * 200, kind="lookup", questions=1, lengths=[2000], depths=[50]).to_tail()
    assert "".join(record["whole_document"]).partition(record["context"])[0].endswith(f"{sentence} ")


@pytest.mark.parametrize("method", ["likelihood", "greedy"])
@pytest.mark.parametrize(("kind", "lengths"), [("lookup", [700, 1400]), ("count", [1400])])
def test_a_sets_window_and_a_shared_beginning_are_read_once(kind, lengths, method):
    bench = build(kind=kind, rivals=2, questions=3, lengths=lengths, depths=[0])
    passes = tiny.watch(network := tiny.model())
    result = run(tk.backend(network, tokenizer=CHARACTERS, cache=False), bench, method=method, max_tokens=1)
    prompts = pd.concat([result.rows, result.controls])["prompt_tokens"]
    own = len(prompts) * (
        result.controls.query("control == 'no_document'")["prompt_tokens"].max() + 50
    )  # each prompt's question and options
    assert 1300 < sum(map(len, passes)) < 1400 + len(bench.rows["evidence"][0]) + own < prompts.sum()
    window = CHARACTERS.encode(bench.window(bench.rows["id"][0], lengths[0], 0)[-300:-260])
    assert bytes(token for one in passes for token in one).count(bytes(window)) == 1


def test_options_are_scored_after_the_opening_of_an_answer_unless_the_question_was_edited():
    bench, model = (
        build(rivals=1, questions=2, lengths=[300], depths=[0]),
        tk.backend(tiny.model(), tokenizer=CHARACTERS),
    )
    first, second = bench.rows.itertuples()
    rows = run(model, bench.edit(second.id, question="Who?"), method="likelihood").rows
    window = bench.window(first.id, 300, 0)
    for row, ending in zip(
        rows.itertuples(), [f"{first.question}\nAnswer: {first.opening}", "Who?\nAnswer:"], strict=True
    ):
        asked = [(f"Document:\n{window}\n\nQuestion: {ending}", f" {choice}") for choice in row.choices]
        assert row.logprobs == pytest.approx(model.score(asked), abs=1e-3)
    assert not any(choice in row.opening for row in real().rows.itertuples() for choice in row.choices)


def test_a_window_too_short_for_its_facts_names_a_length_that_will_do():
    with pytest.raises(
        tk.EvalbookError, match=r'300 tokens is too short .* \(kind "count"\).* or fewer rivals'
    ) as error:
        build(kind=["lookup", "count"], lengths=[300, 2000])
    assert len(build(kind=["lookup", "count"], lengths=[int(re.search(r"from (\d+)", str(error.value))[1])]).rows) == 12


@pytest.mark.parametrize(("length", "options", "kind"), [(250, 3, "lookup"), (100, 6, "single")])
def test_a_call_that_names_no_kind_gets_the_rivals_that_fit_and_is_told(length, options, kind):
    with pytest.warns(UserWarning, match="of the usual 5 rival facts"):
        bench = tk.tail.build([story()], lengths=[length], questions=2, tokenizer=CHARACTERS)
    assert (len(bench.rows["choices"][0]), bench.rows["kind"][0]) == (options, kind)
    assert "few_rivals" in [note.code for note in bench.notes]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"kind": "needle"}, "one or more of lookup"),
        ({"kind": []}, "one or more of lookup"),
        ({"rivals": -1}, "rivals"),
        ({"rivals": 2.5}, "rivals"),
        ({"rivals": 26}, "1 to 25"),
        ({"kind": "no_overlap", "rivals": 8}, "1 to 7"),
        ({"kind": "count", "rivals": 0}, "from 1"),
        ({"kind": "single", "rivals": 2}, "no rivals"),
        ({"kind": "count", "generator": "./no-such-model"}, "choose one"),
    ],
)
def test_bad_kinds_and_rivals(given, message):
    with pytest.raises(tk.EvalbookError, match=message):
        build(**given)


def test_no_rivals_is_the_single_fact_and_many_have_an_option_each():
    assert build(rivals=0).to_tail() == build(kind="single").to_tail()
    assert run(follow, build(rivals=25, lengths=[2500], depths=[50], questions=26)).rows["correct"].all()
