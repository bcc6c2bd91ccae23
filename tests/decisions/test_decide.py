"""`decide`: the method by worked values, and against plain forward passes of a real model."""

import json

import numpy as np
import pytest

import toolkit as tk
from tests import tiny
from tests.decisions.helpers import CREW, NOW, REQUEST, RISK, Scripted, local, mixed
from tests.llama_server import llama_server
from toolkit.core.errors import BackendError, InputError
from toolkit.decisions import benchmark, decide
from toolkit.decisions.examples import load_request


def test_the_worked_answer():
    table = {"cleaning": [0.1, 0.9], "repair: Broken equipment": [0.64, 0.36], "yes": [0.35, 0.15], "no": [0.3, 0.7]}
    levels = {"none": 0.1, "some": 0.6, "severe": 0.3}
    model = Scripted(lambda _, options: table.get(options[0]) or [levels[option] for option in options])
    found = decide(model, REQUEST, explain=True)
    crew, now, risk = found["answers"].values()
    assert list(found["answers"]) == ["crew", "now", "risk"]
    assert (crew["choice"], crew["probabilities"]) == ("repair", pytest.approx({"cleaning": 0.2, "repair": 0.8}))
    assert now == {"type": "noul", "noul": pytest.approx(0.7)}
    assert [crew["confidence"], risk["score"], risk["confidence"]] == pytest.approx([0.2781, 1.2, 0.1827], abs=1e-4)
    assert risk["legend"] == {"0": "none", "1": "some", "2": "severe"}
    assert found["explain"]["crew"]["orders"][1] == {
        "letters": ["B", "A"],
        "probabilities": pytest.approx([0.36, 0.64]),
    }
    assert found["explain"]["risk"]["orders"][1]["letters"] == ["C", "A", "B"]
    assert found["usage"]["forward_passes"] == 8
    assert not any(key in prompt for prompt in model.prompts for key in ("crew", "now"))


def test_a_model_that_only_likes_a_letter_ties_and_the_first_option_wins():
    model = Scripted(lambda _, options: [0.7, 0.17, 0.1, 0.03])
    request = {"state": "x", "questions": {"q": CREW | {"criteria": dict.fromkeys("dcaB")}}}
    answer = decide(model, request)["answers"]["q"]
    assert (answer["choice"], set(answer["probabilities"].values())) == ("B", {0.25})
    assert decide(model, request, permutations=1)["answers"]["q"]["probabilities"]["B"] == pytest.approx(0.7)
    assert decide(model, request, permutations=9)["usage"]["forward_passes"] == 5


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom"])
def test_it_agrees_with_a_plain_pass_for_each_order(architecture):
    network, words = tiny.model(architecture), tiny.tokenizer()
    found = decide(tk.backend(network, tokenizer=words), REQUEST)
    prompts = load_request(REQUEST).questions["risk"].prompts(REQUEST["state"], 0)
    letters = words.convert_tokens_to_ids(list("ABC"))
    orders = [
        tiny.plain_logprobs(network, words.encode(p))[-1, letters].log_softmax(0).roll(s) for s, p in enumerate(prompts)
    ]
    expected = (sum(orders) / 3).softmax(0).tolist()
    assert list(found["answers"]["risk"]["probabilities"].values()) == pytest.approx(expected, abs=1e-5)
    assert found["chat_template"] == "absent"


def test_the_state_runs_once_and_is_counted_once():
    network = tiny.model()
    model, passes = tk.backend(network, tokenizer=tiny.tokenizer(), cache=False), tiny.watch(network)
    short = decide(model, REQUEST)["usage"]["input_tokens"]
    passes.clear()
    long = decide(model, REQUEST | {"state": REQUEST["state"] + "x" * 500})["usage"]["input_tokens"]
    assert long == short + 500 and 500 < sum(map(len, passes)) <= long


def test_a_request_may_be_a_file_or_json_text_and_its_state_any_json(tmp_path):
    request = REQUEST | {"state": {"floor": 3, "café": [None]}, "model": "ignored"}
    (path := tmp_path / "r é.json").write_text("\ufeff" + json.dumps(request), "utf-8")
    model = Scripted(lambda _, options: [0.2] * len(options))
    assert decide(model, path) == decide(model, json.dumps(request)) == decide(model, request)
    assert decide(model, [path, REQUEST]) == [decide(model, request), decide(model, REQUEST)]
    assert '{\n  "floor": 3,\n  "café": [\n    null\n  ]\n}' in model.prompts[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"state": " "}, "state is missing or blank"),
        ({"state": None}, "state is missing or blank"),
        ({"questions": {}}, "no question"),
        ({"questions": [NOW]}, "no question"),
        ({"questions": {" ": NOW}}, "id is blank"),
        ({"questions": {"q": NOW | {"instructions": ""}}}, "instructions are blank"),
        ({"questions": {"q": NOW | {"type": "rank"}}}, "type is one of"),
        ({"questions": {"q": NOW | {"criteria": ["a"]}}}, "criteria of a noul"),
        ({"questions": {"q": CREW | {"criteria": {"a": None}}}}, "2 to 10,000 options, not 1"),
        ({"questions": {"q": CREW | {"criteria": {"a": None, " ": "x"}}}}, "option name is blank"),
        ({"questions": {"q": CREW | {"criteria": ["a", "b"]}}}, "criteria of a choice"),
        ({"questions": {"q": RISK | {"criteria": list(map(str, range(27)))}}}, "not 27"),
        ({"questions": {"q": RISK | {"criteria": ["a", ""]}}}, "level is blank"),
    ],
)
def test_a_bad_request_is_refused_before_the_model_is_looked_for(change, words):
    with pytest.raises(InputError, match=words):
        decide("./no-such-model", REQUEST | change)


def test_refusals_that_need_the_model():
    with pytest.raises(InputError, match=r'question "crew" is too long.* \d+ tokens do not fit the context of 32'):
        decide(local(max_position_embeddings=32), REQUEST)
    with pytest.raises(InputError, match="'C' is not a single token"):
        decide(tk.backend(tiny.model(), tokenizer=tiny.tokenizer(["A", "B"])), REQUEST)
    broken = tiny.model()
    broken.lm_head.weight.data.fill_(np.nan)
    with pytest.raises(BackendError, match="NaN"):
        decide(tk.backend(broken, tokenizer=tiny.tokenizer()), REQUEST)


def test_a_letter_outside_the_top_is_said_and_never_wins():
    request = {"state": "x", "questions": {"now": NOW}}
    with pytest.warns(UserWarning, match="2 option letters fell outside"):
        found = decide(Scripted(lambda _, options: [1e-4 if o == "no" else None for o in options]), request)
    assert found["answers"]["now"]["noul"] < 0.5 and found["answers"]["now"]["missing_letters"] == 2
    with pytest.raises(BackendError, match="no option's letter"):
        decide(Scripted(lambda _, options: [None, None]), request)


@pytest.mark.filterwarnings("ignore:.*option letters fell outside")
def test_on_a_real_llama_server():
    many = CREW | {"criteria": {f"team {number}": None for number in range(26)}}
    with llama_server(slots=1, context=1024) as url, tk.backend("smol", server=url) as model:
        found = decide(model, REQUEST)
        with pytest.warns(UserWarning, match="outside the server's top log-probabilities"):
            wide = decide(model, {"state": "x", "questions": {"q": many}}, permutations=1)
        run = benchmark(model, mixed(2), permutations=1, control=False, progress=False)
    assert sum(found["answers"]["risk"]["probabilities"].values()) == pytest.approx(1)
    assert wide["answers"]["q"]["missing_letters"] >= 6
    assert run["questions"] == 6 and run["input_tokens"] > 0
