"""The readout by names, shots and the prior, on small real models and on one whose scores are scripted."""

import json
import math
import re

import numpy as np
import pandas as pd
import pytest

import toolkit as tk
from tests import tiny
from tests.decisions.helpers import CREW, FIXTURES, NOW, REQUEST, Keywords, by_state, local, mixed, tickets
from tests.mock_server import MockServer
from toolkit.core.errors import InputError
from toolkit.core.records import Outcome
from toolkit.decisions import benchmark, calibrate, decide, load_examples, scoring, tune
from toolkit.decisions.names import continuations
from toolkit.decisions.unlabelled import load_texts

NAMES = {"readout": "names", "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore:these examples give no best temperature")


def choice(state, names, label=None):
    asked = {"q": CREW | {"criteria": dict.fromkeys(names)}}
    return {"state": state, "questions": asked, "answers": {"q": label or names[0]}}


@pytest.mark.parametrize(
    ("titles", "spoken"),
    [
        (["card_arrival", "PlayMusic", "iPhone", "e-mail"], [" card arrival", " Play Music", " iPhone", " e-mail"]),
        (["a_b", "a b", "c_d", "_"], [" a_b", " a b", " c d", " _"]),
        (["card", "Card_lost", "pin"], [" card\n", " Card lost\n", " pin\n"]),
        (["1", "10"], [" 1\n", " 10\n"]),
        (["two\nlines", "café"], [" two lines", " café"]),
    ],
)
def test_names_are_read_as_words_and_stay_apart(titles, spoken):
    assert list(continuations(tuple(titles))) == spoken


THINKS = "{% for turn in messages %}{{ turn.content }}{% endfor %}<think>"


@pytest.mark.parametrize(
    ("architecture", "words"),
    [
        ("llama", tiny.sentencepiece),
        ("gpt2", lambda: tiny.byte_level([": y"], template=THINKS)),  # a token that spans the join
        ("bloom", lambda: tiny.tokenizer(bos=True)),  # which cannot share a prefix
    ],
)
def test_scores_are_those_of_a_plain_pass_for_each_option(architecture, words):
    network, words = tiny.model(architecture, vocab_size=420), words()
    run = benchmark(tk.backend(network, tokenizer=words), mixed(1), shots=mixed(1, "Shot"), **NAMES)

    def plain(prompt, name):
        ids, before = words.encode(prompt + name), words.encode(prompt)
        first = next((at for at, pair in enumerate(zip(before, ids, strict=False)) if len(set(pair)) > 1), len(before))
        logprobs = tiny.plain_logprobs(network, ids)
        return sum(logprobs[at - 1, ids[at]].item() for at in range(first, len(ids)))

    assert run.rows["type"].tolist() == ["choice", "noul", "score"]
    for row in run.rows.itertuples():
        texts = row.prompt, row.prompt.replace("Fault 0", "N/A")
        given, blank = (np.array([plain(text, f" {name}") for name in row.options]) for text in texts)
        assert row.logprobs == pytest.approx(given, abs=1e-3) and "think" not in row.prompt
        assert row.probabilities == pytest.approx(np.exp(given - blank) / np.exp(given - blank).sum(), abs=1e-3)
    assert run.rows["prompt"][0].startswith("What the answers mean:\nrepair: Broken equipment\n\n")


def test_a_model_that_ignores_the_text_favours_no_length_and_a_longer_name_can_win():
    names = ["a", "a_much_longer_name", "a_much", "b"]
    found = decide(Keywords(), choice("nothing", names), readout="names")["answers"]["q"]
    assert list(found["probabilities"].values()) == pytest.approx([0.25] * 4)
    for text, name in [("a much longer name", names[1]), ("a much", "a_much"), ("a", "a")]:
        assert decide(Keywords(), choice(text, names), readout="names")["answers"]["q"]["choice"] == name


@pytest.mark.parametrize("readout", ["names", "letters"])
def test_shots_are_run_once_for_all_decisions_and_names_share_their_beginnings(readout):
    network, words, names = tiny.model(), tiny.tokenizer(), ["#card_lost", "#card_late", "pin"]
    model = tk.backend(network, tokenizer=words)
    model.score([("Warm", " up")])
    passes, shots = (
        tiny.watch(network),
        [choice(f"@ shot {name}"[:8] + str(n), names, name) for n, name in enumerate(names)],
    )
    examples = [choice(f"{n} text", names, names[n % 3]) for n in range(9)]
    run = benchmark(model, examples, readout=readout, shots=shots, progress=False)
    ran = words.decode([token for ids in passes for token in ids][1:])  # the first only loads the model
    assert ran.count("@") == 3 and run["input_tokens"] == len(ran)
    if readout == "names":  # in two shots' texts and labels, and once after each text and the blank
        assert ran.count("#") == 4 + 9 + 1
    else:
        assert re.findall(r"Answer: (\w)", run.rows["prompt"][0]) == ["A", "B", "C"]
        for shot in run.rows["prompt"][0].split("Text: ")[1:4]:
            assert f"{re.search('Answer: (.)', shot)[1]}. {names[int(shot[8])]}\n" in shot


def test_a_thousand_options_take_bounded_memory_though_their_list_would_not_fit(monkeypatch):
    monkeypatch.setattr(scoring, "BATCH", 150_000)
    question = CREW | {"criteria": {f"t{n:03}": "Some team" for n in range(1000)}}
    model = tk.backend(tiny.model(max_position_embeddings=200), tokenizer=tiny.tokenizer(), cache=False)
    requests = [{"state": f"Fault {n}", "questions": {"q": question}} for n in range(2)]
    sizes, stream = [], model.stream
    monkeypatch.setattr(model, "stream", lambda asked, **more: sizes.append(len(asked)) or stream(asked, **more))
    with pytest.warns(UserWarning, match=r"descriptions .* not shown"):
        found = decide(model, requests, readout="names", explain=True)
    assert sum(sizes) == 3000 and max(sizes) < 400 and found[0]["notes"][0].code == "no_descriptions"
    last = model.score([("Who goes?\n\nText: Fault 1\nLabel:", " t999")])
    assert found[1]["explain"]["q"]["logprobs"][-1:] == pytest.approx(last, abs=1e-4)
    assert sum(found[1]["answers"]["q"]["probabilities"].values()) == pytest.approx(1)


def test_what_cannot_be_read_is_refused_before_the_model_is_looked_for(tmp_path):
    many, twins = (
        [choice("x", [f"n{n}" for n in range(27)])],
        {"type": "score", "instructions": "?", "criteria": ["a"] * 2},
    )
    for work in (benchmark, calibrate, decide, lambda *given, **more: tune(*given, output=tmp_path / "a", **more)):
        for examples, settings, words in [
            (many, {}, 'question "q": letters stand for 2 to 26 options, not 27; pass readout="names"'),
            (mixed(), {"readout": "name"}, "readout must be letters or names"),
            (mixed(), {"shots": 2}, "not their number"),
            (mixed(), {"shots": many}, 'the shots answer the question "q", and not "crew"'),
            ([{"state": "x", "questions": {"q": twins}, "answers": {"q": 0}}], {"readout": "names"}, "called"),
        ]:
            with pytest.raises(InputError, match=words):
                work("./absent", examples, **settings)
        if work is not decide:
            with pytest.raises(InputError, match=r'shots overlap with 1 example.* example 2, "Fault 2"'):
                work("./absent", mixed(), shots=[mixed()[0] | {"state": " FAULT\n 2"}], readout="names")


def test_a_backend_says_which_readout_it_has_before_any_request():
    with MockServer() as mock, pytest.raises(InputError, match=r'cannot read names.* only readout="letters"'):
        benchmark(tk.backend("mock", server=mock.url), mixed(), **NAMES)
    assert not mock.requests
    with pytest.raises(InputError, match=r'cannot read letters.* only readout="names"'):
        decide(Keywords(), REQUEST)


def test_a_failed_name_fails_its_question_and_a_long_text_is_refused():
    class Failing(Keywords):
        def compute(self, requests):
            for outcome, request in zip(super().compute(requests), requests, strict=True):
                fails = "ticket 1" in request.context and request.continuation == " cash"
                yield Outcome(outcome.index, "error", error="boom") if fails else outcome

    with pytest.warns(UserWarning, match="boom"):
        run = benchmark(Failing(), tickets(3), control=False, **NAMES)
    assert run.rows["status"].tolist() == ["ok", "error", "ok"] and run["metrics"]["accuracy"] == 1
    with pytest.raises(InputError, match=r"example 1.* too long"):
        benchmark(local(max_position_embeddings=60), [choice("x", ["a", "b"]), choice("x" * 60, ["a", "b"])], **NAMES)
    with pytest.raises(InputError, match="too long after its 3 shots"):
        benchmark(local(max_position_embeddings=60), tickets(3), shots=tickets(3, "shot"), **NAMES)


def test_a_shot_whose_label_is_no_option_is_named():
    levels = load_examples(pd.DataFrame({"text": ["a", "b"], "label": [0, 1]}), type="score", options=["bad", "good"])
    for examples, labels in [(levels, [0, 1]), (tickets(3), ["CASH", "card"])]:
        with pytest.warns(UserWarning, match=f'label "{labels[0]}", which is no option'):
            benchmark(Keywords(), examples, shots=pd.DataFrame({"text": ["c", "d"], "label": labels}), **NAMES)


def test_a_table_of_shots_takes_the_wording_of_the_question_and_its_order_does_not_matter():
    shots = pd.DataFrame({"text": ["one", "two"], "label": ["card", "cash"]})
    examples = load_examples(tickets(3), instructions="Which desk?")
    first, second = (benchmark(Keywords(), examples, shots=own, **NAMES) for own in (shots, shots[::-1]))
    assert first.rows["prompt"][0] == second.rows["prompt"][0] and first.rows["prompt"][0].count("Which desk?") == 3
    assert "Text: two\nCategory: cash\n\n" in first.rows["prompt"][0]
    assert "by names with 2 shots" in first.headline and "2 labelled examples" in first.methods()
    drawn = load_examples(tickets(30), per_label=2)
    assert sorted(one.labels["label"] for one in drawn) == [0, 0, 1, 1, 2, 2]


def test_the_prior_comes_from_texts_alone(tmp_path):
    model, test = Keywords(leaning={"loan": 5}), tickets(30, "test")
    texts = tickets(30)["text"].tolist()
    (tmp_path / "texts.txt").write_text("\n\n".join(texts))
    assert benchmark(model, test, **NAMES)["metrics"]["accuracy"] == pytest.approx(1 / 3)
    runs = [benchmark(model, test, unlabelled=own, **NAMES) for own in (texts, tmp_path / "texts.txt")]
    assert [run["metrics"]["accuracy"] for run in runs] == [1, 1] and "over 30 texts" in runs[0].methods()
    relabelled = benchmark(model, test.assign(label=test["label"][::-1].tolist())[:7], unlabelled=texts, **NAMES)
    assert relabelled.rows["probabilities"].tolist() == runs[0].rows["probabilities"].tolist()[:7]
    request = load_examples(test)[0]
    found = decide(model, request, readout="names", unlabelled=texts)["answers"]["label"]["probabilities"]
    assert list(found.values()) == runs[0].rows["probabilities"][0]
    few = calibrate(
        model, tickets(2, "fit").pipe(load_examples, options=["card", "cash", "loan"]), unlabelled=texts, **NAMES
    )
    assert few["prior_texts"] == 32 and runs[0].calibrated(few)["metrics"]["accuracy"] == 1
    with pytest.raises(InputError, match="give the unlabelled texts to calibrate"):
        benchmark(model, test, calibration=few, unlabelled=texts, **NAMES)


def test_a_calibration_corrects_the_prior_unless_the_labels_themselves_lean():
    leaning = calibrate(Keywords(leaning={"loan": 5}), tickets(30), **NAMES)
    assert (leaning["before"]["accuracy"], leaning["after"]["accuracy"]) == (pytest.approx(1 / 3), 1)
    lopsided = pd.concat([tickets(90).query("label == 'card'"), tickets(3, "rare")])
    assert not calibrate(Keywords(), lopsided, **NAMES)["evalbook"]["prior"]


def test_examples_with_options_of_their_own_give_no_prior_and_the_plain_temperature():
    options = [[f"a{n} b{n} c{n} d{n}", f"e{n}"] for n in range(20)]
    run = calibrate(
        Keywords(), [choice(names[0], names, names[n % 3 == 0]) for n, names in enumerate(options)], **NAMES
    )
    assert run.temperature == tk.metrics.fit_temperature(run.rows["logits"], run.rows["label"]) > 2
    assert not run["evalbook"]["prior"]


def test_unlabelled_texts_are_read_from_any_list_or_table(tmp_path):
    texts = ["Hello, there", "Second; one"]
    for name, content in [
        ("a.txt", "\ufeffHello, there\r\n\r\nSecond; one\r\n"),
        ("a.csv", 'id,Text,label\n1,"Hello, there",\n2,Second; one,x\n'),
        ("b.csv", 'body\n"Hello, there"\n"Second; one"\n'),
        ("a.json", json.dumps(texts)),
        ("b.json", json.dumps({"examples": [{"state": text, "questions": {"q": NOW}} for text in texts]})),
        ("a.jsonl", "\n".join(json.dumps({"text": text}) for text in texts)),
    ]:
        (tmp_path / name).write_bytes(content.encode())
        assert load_texts(tmp_path / name) == texts
    for source in (
        pd.Series([*texts, math.nan]),
        pd.DataFrame({"body": texts}),
        iter(texts),
        [*texts, texts[0].upper()],
    ):
        assert load_texts(source) == texts
    for source, words in [([" "], "no text"), (3, "list of texts"), (pd.DataFrame({"id": [1, 2]}), "no column")]:
        with pytest.raises(InputError, match=words):
            load_texts(source)


def test_a_calibration_is_refused_with_another_readout_or_other_shots(tmp_path):
    model, shots = local(), mixed(2, "Shot")
    path = calibrate(model, mixed(3), shots=shots, bias=True, **NAMES).save(tmp_path / "cal.json")
    stored = json.loads(path.read_text())
    assert (stored["schema"], stored["evalbook"]["version"], stored["readout"]) == (
        "evalbook-calibration/2",
        2,
        "names",
    )
    assert stored["kind"] == "decisions-calibration-2" and tk.list_runs(tmp_path)["kind"][0] == "decisions-calibration"
    for calibration in (path, tk.open_run(path)):
        assert decide(model, REQUEST, calibration=calibration, readout="names", shots=shots[::-1])["shots"] == 2
    for settings, words in [
        ({"shots": shots}, 'with readout="names", not "letters"'),
        ({"readout": "names"}, "with 2 shots, not with no shots"),
        ({"readout": "names", "shots": mixed(2, "Other")}, "with other shots"),
        ({"readout": "names", "shots": [shots[0], shots[1] | {"answers": shots[0]["answers"]}]}, "with other shots"),
    ]:
        with pytest.raises(InputError, match=words):
            decide("./absent", REQUEST, calibration=path, **settings)
    with pytest.raises(InputError, match='with readout="names", not "letters"'):
        benchmark(model, mixed(1, "New"), shots=shots).calibrated(path)
    assert calibrate(model, mixed(2), shots=shots)["schema"] == "evalbook-calibration/2"
    for name in ("calibration-1.json", "ster-calibration.json"):
        for settings in ({"readout": "names"}, {"shots": shots}):
            with pytest.raises(InputError, match="was fitted with"):
                decide(by_state(), REQUEST, calibration=FIXTURES / name, **settings)


def test_the_stored_calibration_by_names_still_gives_its_answers():
    run = benchmark(
        Keywords(leaning={"loan": 5}), tickets(6, "test"), calibration=FIXTURES / "calibration-2.json", **NAMES
    )
    assert run["metrics"] == pytest.approx(tk.open_run(FIXTURES / "benchmark-names-2.json")["metrics"])
    assert run["metrics"]["accuracy"] == 1 and run.position_bias.empty and "option_mass" not in run["estimates"]


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_tuning_starts_from_the_loss_that_is_read(architecture, tmp_path):
    examples, shots = [*mixed(1), choice("x", ["a", "a_long_one"])], mixed(1, "Shot")
    run = tune(local(architecture), examples, output=tmp_path, epochs=1, shots=shots, **NAMES)
    read = benchmark(local(architecture), examples, shots=shots, control=False, **NAMES)
    assert run["report"]["first_loss"] == pytest.approx(read["metrics"]["nll"], abs=1e-4)


def test_an_adapter_tuned_on_many_names_learns_and_says_how_to_read_it(tmp_path):
    names = [f"{letter}{n}" for letter in "abc" for n in range(10)]
    examples = [choice(name, names, name) for name in names[::10]]
    run = tune(local(), examples, output=tmp_path / "x.safetensors", epochs=20, learning_rate=0.02, **NAMES)
    sidecar = json.loads((tmp_path / "x.json").read_text())
    assert (sidecar["schema_version"], sidecar["readout"]) == (2, "names") and "option's name" in run.methods()
    tuned = tk.backend(tiny.model(), tokenizer=tiny.tokenizer(), adapter=run)
    with pytest.warns(UserWarning, match="overlap"):
        assert (
            benchmark(tuned, examples, **NAMES)["metrics"]["nll"]
            < benchmark(local(), examples, **NAMES)["metrics"]["nll"] / 2
        )
    with pytest.warns(UserWarning, match="tuned to be read by names, and is read by letters"):
        assert "other_readout" in [note.code for note in benchmark(tuned, mixed(1)).notes]
    assert tk.backend(tiny.model(), tokenizer=tiny.tokenizer(), adapter=FIXTURES / "adapter-2").score([("a", "b")]) != (
        local().score([("a", "b")])
    )


def test_the_form_and_the_trial_box_read_by_names(tmp_path):
    tickets(24).to_csv(tmp_path / "tickets.csv")
    settings = {"model": str(tiny.saved(tmp_path / "m")), "examples": str(tmp_path / "tickets.csv")}
    form = tk.widgets.decisions.decisions_form(readout="names", shots_per_label=1, tune=True, **settings)
    assert form["tuning"]["readout"] == form["fit"]["readout"] == "names" and form.code.count("shots=shots") == 2
    assert form.preview()._repr_html_().count("Category:") == 4
    with MockServer() as mock:
        served = tk.widgets.decisions.decisions_form(readout="names", **settings | {"model": "m", "server": mock.url})
        assert "read by letters" in served.preview()._repr_html_() and served["fit"]["readout"] == "letters"
    examples, shots = (
        [choice(f"n{n}", [f"n{n}" for n in range(30, 60)], f"n{n}") for n in (41, 42)],
        [choice("s", ["n30", "n31"])],
    )
    calibration = calibrate(Keywords(), examples, shots=shots, **NAMES)
    box = tk.widgets.decisions.try_state(Keywords(), examples, calibration=calibration, shots=shots)
    assert re.search(r">n41 \d+%.* and 22 more", box.answer.value)
