"""Models with recurrent or convolutional layers: their rows, states and path. test_engine.py has all four verbs."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model

import toolkit as tk
from tests import tiny
from tests.backends.test_engine import PAIRS, PROMPTS, STEM, backend
from toolkit.backends.local import engine, recurrent
from toolkit.backends.local.network import Network
from toolkit.backends.local.segments import ROOT, Forks, Limits, affordable, passes
from toolkit.backends.local.state import State
from toolkit.backends.local.tree import Tree
from toolkit.core.records import GenerateRequest, Sampling

WORDS = tiny.tokenizer()
SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=14), min_size=1, max_size=8)


def plain(network, pairs):
    return pytest.approx([tiny.plain_score(network, WORDS, *pair) for pair in pairs], abs=2e-4)


def warmed(network):
    """A backend that has made its trial, and a list that gains the tokens of each later pass."""
    (model := backend(network)).score([("warm", " up")])
    return model, tiny.watch(network)


@settings(max_examples=60)
@given(SEQUENCES, st.sampled_from([0, 2, np.inf]), st.sampled_from([0, 2, np.inf]), st.integers(1, 3), st.booleans())
def test_passes_compute_each_node_once_and_from_its_parents_state(sequences, stepped, overhang, rows, pads):
    def sharing(shared, lengths):
        return affordable(shared, lengths, states=rows, resumes=stepped < np.inf)

    tree, states, done = Tree([np.array(ids, np.int32) for ids in sequences], sharing), {ROOT: ()}, {}
    lasts = tree.starts[1:] - 1
    for chosen, length in passes(Forks(tree).segments(0, len(tree), lasts), Limits(6, rows, stepped, overhang, pads)):
        [first] = {one.parent == ROOT for one in chosen}
        assert len(chosen) <= rows and (len(chosen) * length <= 6 or (first and stepped == np.inf))
        assert first or stepped < np.inf or length == 1
        for one, past in [(one, states[one.parent]) for one in chosen]:
            assert len(one) >= length or pads or not one.continued
            for node in range(one.start, min(one.stop, one.start + length)):
                assert node not in done
                past = done[node] = (*past, tree.tokens[node])
            states[node] = past
    assert len(done) == len(tree) and [states[last] for last in lasts] == [tuple(ids) for ids in tree.branches]


@pytest.mark.parametrize("kind", [*tiny.HYBRIDS, "multimodal", "adapted"])
def test_other_hybrids_give_the_plain_numbers_and_are_left_as_they_were(kind, monkeypatch):
    monkeypatch.setattr(engine, "CHUNK", 40)
    network = tiny.multimodal("qwen3_5") if kind == "multimodal" else tiny.model(kind.replace("adapted", "lfm2"))
    if kind == "adapted":
        network = get_peft_model(network, LoraConfig(target_modules=["in_proj", "q_proj"], init_lora_weights=False))
    before, model = State(network), backend(network)
    pairs = [*PAIRS[::2], (STEM[:-1], "x"), (STEM[:-2], "x")]  # forks one token apart
    assert model.score(pairs) == plain(network, pairs)
    replies = model.generate(PROMPTS[:4], max_tokens=5)
    assert [reply.text for reply in replies] == [tiny.plain_greedy(network, WORDS, one, 5) for one in PROMPTS[:4]]
    assert model.provenance()["engine_path"] == "recurrent" and "notes" not in model.provenance()
    assert (State(network).attributes, State(network).undescribed) == (before.attributes, [])


@pytest.mark.parametrize("architecture", ["qwen3_5_text", "lfm2", "mamba"])
def test_a_long_prompt_is_computed_once_for_many_continuations_and_samples(architecture):
    network = tiny.model(architecture)
    (model, seen), document = warmed(network), STEM * 20
    pairs = [(document, f" {number:03}.") for number in range(200)]
    scores = model.score(pairs)
    assert sum(map(len, seen)) < len(document) + 300 and len(seen) < 30
    assert scores[::99] == plain(network, pairs[::99])
    seen.clear()
    replies = model.generate([document], n=6, temperature=1, max_tokens=4)
    assert sum(map(len, seen)) == len(document) + sum(reply.tokens - 1 for reply in replies) and len(seen) <= 5


def test_prompts_of_many_lengths_are_decoded_together_and_rows_that_end_make_room(monkeypatch):
    monkeypatch.setattr(engine, "MOST_ROWS", 4)
    network, prompts = tiny.model("qwen3_5_text"), [f"{letter}{STEM[: 3 * n]}" for n, letter in enumerate("abcdefg")]
    model, seen = warmed(network)
    requests = [GenerateRequest(one, Sampling(12 - n)) for n, one in enumerate(prompts)]
    replies = {outcome.index: outcome.value for outcome in model.stream(requests)}
    assert len(seen) < sum(reply.tokens for reply in replies.values()) * 0.6
    assert all(replies[n].text == tiny.plain_greedy(network, WORDS, one, 12 - n) for n, one in enumerate(prompts))


def test_few_states_are_held_however_many_forks_wait(monkeypatch):
    monkeypatch.setattr(engine, "MOST_ROWS", 3)
    network, held, run = tiny.model("lfm2"), [], recurrent.Segments.run
    monkeypatch.setattr(recurrent.Segments, "run", lambda own, *rest: held.append(len(own.states)) or run(own, *rest))
    pairs = [("a" * length + "b", "c") for length in range(1, 40)]
    assert backend(network).score(pairs) == plain(network, pairs)
    assert max(held) <= 3 * 3 + 1
    pieces = list(backend(network).distributions([context for context, _ in pairs]))
    assert torch.allclose(pieces[-1].logprobs, tiny.plain_logprobs(network, pieces[-1].ids.tolist()), atol=1e-4)


def test_a_scan_that_cannot_resume_is_found_out_in_half_precision_and_never_steps_through_a_document():
    model, seen = warmed(tiny.model("mamba").to(torch.bfloat16))
    model.score([(f"Read: {letter * 200}", ".") for letter in "ab"])
    assert not model._packing.resumes and len(seen) == 1


def test_any_two_models_give_distributions_in_the_same_pieces(monkeypatch):
    monkeypatch.setattr(engine, "CHUNK", 16)
    monkeypatch.setattr(engine, "MOST_ROWS", 2)
    models = [backend(tiny.model(architecture)) for architecture in ("llama", "lfm2", "mamba")]
    first, *others = ([(p.text, p.start, len(p.logprobs)) for p in one.distributions(PROMPTS)] for one in models)
    assert others == [first, first]


def test_tuning_is_not_told_that_a_hybrid_can_be_packed_under_a_mask():
    assert Network(tiny.model("lfm2")).packing().length == 0


@pytest.mark.parametrize(("architecture", "path"), [("gpt_oss", "packed"), ("lfm2", "recurrent"), ("bloom", "plain")])
def test_a_run_names_its_path_and_the_reason_for_a_slow_one_even_from_the_cache(architecture, path, tmp_path):
    folder, items = tiny.saved(tmp_path / "model", architecture=architecture), [tk.Item("1", "Two?", "2")]
    for cached in (False, True):
        run = tk.evaluate(tk.backend(folder), items, max_tokens=2, progress=False)
        slow = [note for note in run.notes if note.code == "slow_path"]
        assert (run.provenance["model"]["engine_path"], run.rows["cached"].all()) == (path, cached)
        assert ["no other attention function" in note for note in slow] == [True] * (path == "plain")


def test_a_request_too_long_to_share_passes_gets_the_note(monkeypatch):
    monkeypatch.setattr(recurrent, "LONGEST_WHOLE", 20)
    model = backend(network := tiny.model("jamba"))
    model.score([("short", ".")])
    assert "notes" not in model.provenance()
    assert model.score(PAIRS[:1]) == plain(network, PAIRS[:1])
    [note] = model.provenance()["notes"]
    assert note["code"] == "slow_path" and "more than 20 tokens" in note["text"]
