"""Reading, splitting and making labelled examples."""

import json
import warnings

import datasets
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import toolkit as tk
from tests.decisions.helpers import CREW, NOW, REQUEST, mixed
from tests.mock_server import MockServer
from tests.shared import real_data
from toolkit.core.errors import BackendError, InputError
from toolkit.decisions import fetch, import_jsonl, load_examples, split, synthesize


def labels(examples):
    return [next(iter(example["answers"].values())) for example in examples.document["examples"]]


def test_flat_and_nested_are_one_set_and_flat_is_written(tmp_path):
    flat = mixed(3)
    nested = [{"request": {key: one[key] for key in ("state", "questions")}, "answers": one["answers"]} for one in flat]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, nested)))
    saved = load_examples({"examples": nested}).save(tmp_path / "flat.JSON")
    assert json.loads(saved.read_text()) == {"examples": flat}
    assert load_examples(saved) == load_examples(tmp_path / "rows.jsonl") == load_examples(flat)


@pytest.mark.parametrize(
    ("answers", "words"),
    [
        ({"other": True}, "a question that is not asked"),
        ({"now": "true"}, 'label "true" is not one of'),
        ({"now": 1}, "label 1 is not one of"),
        ({"risk": "1"}, 'label "1" is not one of'),
        ({"risk": True}, "label true is not one of"),
        ({"risk": 3}, "label 3 is not one of"),
        ({"crew": "Repair"}, 'label "Repair" is not one of'),
        (["repair"], "answers are an object"),
    ],
)
def test_a_bad_label_is_refused_with_its_example(answers, words):
    with pytest.raises(InputError, match=f"example 1: .*{words}"):
        load_examples({"examples": [mixed(1)[0], REQUEST | {"answers": answers}]})


@pytest.mark.parametrize(
    ("examples", "words"), [([], "no example"), ([REQUEST], "no question has a label"), (3, "a list")]
)
def test_a_set_without_labels_is_refused(examples, words):
    with pytest.raises(InputError, match=words):
        load_examples({"examples": examples})


def test_typed_decisions_rows_with_json_in_their_cells(tmp_path):
    gold = {"now": {"label": "true", "probabilities": {"false": 0.3, "true": 0.7}}, "risk": {"label": "2"}}
    cells = {"state": {"a": 1}, "questions": REQUEST["questions"], "gold": gold}
    [example] = loaded = load_examples(pd.DataFrame([{key: json.dumps(value) for key, value in cells.items()}]))
    assert (example.state, example.labels, example.soft) == ({"a": 1}, {"now": 0, "risk": 2}, {"now": [0.7, 0.3]})
    assert load_examples(loaded.save(tmp_path / "flat.json")) == loaded


def test_a_table_as_people_save_it(tmp_path):
    (path := tmp_path / "t.CSV").write_bytes(
        b"\xef\xbb\xbfMy set\r\n\r\n Text ;LABEL\r\n025;Card\r\nb; card \r\nc;Card\r\nd;pin\r\n"
    )
    loaded = load_examples(path)
    assert (loaded[0].state, labels(loaded)) == ("025", ["Card", "Card", "Card", "pin"])
    with pytest.raises(InputError, match='row 7: the label "pin" is not one of'):
        load_examples(path, options=["card", "cash"])


def test_labels_of_each_kind():
    def read(cells, **settings):
        return labels(load_examples(pd.DataFrame({"text": "x", "label": cells}), **settings))

    levels = {"type": "score", "options": ["low", "mid", "high"]}
    assert read(["Yes", "no", True], instructions="Is it?") == [True, False, True]
    assert read([0, 2], **levels) == read([1.0, 3.0], **levels) == read(["LOW", "high"], **levels) == [0, 2]
    assert read([1, 2], label_base=1, **levels) == [0, 1]
    assert read(["caf\xe9", "caf\xe9", "cafe\u0301", "tea"]) == ["caf\xe9"] * 3 + ["tea"]
    assert labels(load_examples([REQUEST | {"answers": {"risk": 1.0}}])) == [1]
    assert read([10, 9, -1], type="score") == [2, 1, 0]
    assert read([0, 1], options=["z", "a"]) == ["z", "a"]
    for cells, settings, words in [
        ([1, 2], levels, "label_base="),
        (["a", "b"], {"type": "score"}, "options="),
        (["a", None, "b"], {}, "row 2: the label is missing"),
        (list(range(10_001)), {}, "10001 different labels"),
        (["yes", "no"], {}, "instructions="),
    ]:
        with pytest.raises(InputError, match=words):
            read(cells, **settings)


def test_a_datasets_set_and_fetch(tmp_path):
    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["pos", "neg"])})
    rows = datasets.Dataset.from_dict({"text": ["a", "b", " ", "d", "e", "f"], "label": [0, 1, 0, -1, 0, 1]}, features)
    assert labels(load_examples(rows.select([0, 1]))) == ["pos", "neg"]
    rows.to_parquet(tmp_path / "set" / "train.parquet")
    settings = {"dataset": str(tmp_path / "set"), "instructions": "Mood?", "count": 4}
    made = fetch(**settings, offset=1)
    assert labels(made) == ["neg", "pos"] and made.report["options"] == ["pos", "neg"]
    assert [made.report[key] for key in ("rows", "skipped", "label_counts")] == [4, 2, {"pos": 1, "neg": 1}]
    assert fetch(**settings | {"count": 99}).report["rows"] == 6
    for change, words in [
        ({"label_field": "text"}, "not a class label"),
        ({"label_field": "x"}, "no column"),
        ({"offset": 9}, "no usable row"),
    ]:
        with pytest.raises(InputError, match=words):
            fetch(**settings | change)


def test_the_real_sets_of_each_type():
    typed = load_examples(real_data("typed_decisions/test_first3.jsonl"))
    assert [len(example.soft) for example in typed] == [5, 5, 5]
    boolq = load_examples(real_data("boolq/dev_first1000.jsonl"), text="passage", instructions_column="question")
    assert labels(boolq)[:2] == [False, True] and boolq[1].questions["label"].instructions.startswith("is house tax")
    with warnings.catch_warnings(action="error"):
        banking = load_examples(real_data("banking77/test.csv"))
    assert (len(banking), len(banking[0].questions["label"].names), labels(banking)[0]) == (3080, 77, "card_arrival")


@given(st.integers(1, 40), st.floats(0.01, 0.99), st.integers(0, 9))
def test_a_split_parts_the_examples_in_order(size, share, seed):
    whole = load_examples(mixed(size))
    train, held = split(whole, share, seed=seed)
    assert len(held) == (min(max(int(size * share + 0.5), 1), size - 1))
    assert train == [example for example in whole if example not in held]
    assert held == [example for example in whole if example not in train] == split(whole, share, seed=seed)[1]


def test_a_split_in_three_and_one_of_repeats():
    assert [len(part) for part in split("demo", [0.25, 0.25])] == [44, 23, 23]
    assert split(mixed(10), 0.25, seed=1)[1] != split(mixed(10), 0.25, seed=2)[1]
    with pytest.warns(UserWarning, match="overlap"):
        split(mixed(1) * 2, 0.5)
    for bad in (0, 1, 1.5, [0.5, 0.5], "0.2"):
        with pytest.raises(InputError):
            split(mixed(), bad)


def test_import_goes_on_past_bad_rows(tmp_path):
    good = {"context": "Bins are full.", "options": [" repair ", "cleaning"], "label": 0}
    bad = [
        {"context": " "},
        {"options": ["a", "a "]},
        {"options": ["a", ""]},
        {"options": ["a"]},
        {"label": 2},
        {"label": True},
    ]
    lines = [json.dumps(good), "", "{", "[]", *(json.dumps(good | change) for change in bad)]
    (path := tmp_path / "rows.jsonl").write_text("\r\n".join(lines), "utf-8-sig")
    with pytest.warns(UserWarning, match="rejected 8 rows"):
        made = import_jsonl(path, question_id="crew", instructions="Who?")
    assert labels(made) == ["repair"] and (made.report["rows"], made.report["examples"]) == (9, 1)
    assert [row["line"] for row in made.report["rejected"]] == list(range(3, 11))
    path.write_text("{\n")
    with pytest.raises(InputError, match="no usable row; line 1"):
        import_jsonl(path, question_id="crew", instructions="Who?")


def test_synthesis_retries_drops_repeats_and_says_whose_labels_they_are(tmp_path):
    schema = {"domain": "fault reports", "questions": {"now": NOW}}
    with MockServer("one", " ", "ONE", "two", "three", "four") as mock:
        made = synthesize(
            tk.backend("writer", server=mock.url, concurrency=1), schema, per_option=2, retry_multiplier=2
        )
    assert [example.state for example in made] == ["one", "three", "two", "four"] and labels(made) == [
        True,
        True,
        False,
        False,
    ]
    assert [made.report[key] for key in ("requested", "attempts", "kept", "rejected_empty", "rejected_duplicates")] == [
        4,
        6,
        4,
        1,
        1,
    ]
    assert split(made.save(tmp_path / "made.json"), 0.5)[1].provenance()["labelled_by"] == ["writer"]
    with MockServer(" ") as mock, pytest.raises(BackendError, match="no usable state in 2 tries"):
        synthesize(tk.backend("writer", server=mock.url, cache=False), schema, per_option=1, retry_multiplier=1)
    with pytest.raises(InputError, match="domain"):
        synthesize("./no-model", {"domain": " ", "questions": {"crew": CREW}}, per_option=1)
