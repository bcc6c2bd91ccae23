"""Packed and fused linear layers give the plain numbers, and no copy of a weight outlives it."""

import gc
import weakref

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

from tests import tiny
from tests.backends.test_engine import PAIRS, PROMPTS, backend
from toolkit.backends.local import engine, memory, projections
from toolkit.backends.local.state import State

WORDS = tiny.tokenizer()
pytestmark = pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in projections.WIDE, reason="needs AVX")


@pytest.fixture
def copies(monkeypatch):
    """Each packed copy that is made, with its number of layers. Any model gets them, after its second pass."""
    made, fused = [], projections.Fused

    def counted(layers, pack):
        made.append((weakref.ref(copy := fused(layers, pack)), len(layers)))
        return copy

    monkeypatch.setattr(projections, "WIDE", dict.fromkeys(projections.WIDE, 1))
    monkeypatch.setattr(projections, "REPAID", dict.fromkeys(projections.REPAID, 2))
    monkeypatch.setattr(projections, "packing_pays", lambda rows: True)
    monkeypatch.setattr(projections, "Fused", counted)
    monkeypatch.setattr(engine, "CHUNK", 16)
    return made


def plain(network):
    return pytest.approx([tiny.plain_score(network, WORDS, *pair) for pair in PAIRS], abs=2e-4)


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3_5_text", "adapted"])
def test_fused_layers_give_the_plain_numbers_and_leave_the_model_as_it_was(kind, copies):
    network = tiny.model(kind.replace("adapted", "llama"))
    for name, weight in network.named_parameters():
        if name.endswith("proj.bias"):
            weight.data.normal_()
    if kind == "adapted":
        network = get_peft_model(network, LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False))
    before, model = State(network).attributes, backend(network)
    assert model.score(PAIRS) == plain(network)
    replies = model.generate(PROMPTS[:3], max_tokens=6)
    assert [reply.text for reply in replies] == [tiny.plain_greedy(network, WORDS, one, 6) for one in PROMPTS[:3]]
    gc.collect(0)
    assert {2, 3} <= {size for _, size in copies} | {3 * (kind == "adapted")}
    assert not any(copy() for copy, _ in copies)
    assert (State(network).attributes, State(network).undescribed) == (before, [])


@pytest.mark.skipif(not projections._halving_pays(1), reason="needs FBGEMM")
@pytest.mark.parametrize(
    ("stored", "scale", "halved"),
    [(torch.bfloat16, 1, True), (torch.float16, 1, True), (torch.float32, 1, False), (torch.bfloat16, 2**-16, False)],
)
def test_a_copy_is_of_half_the_size_only_where_that_loses_nothing(stored, scale, halved, copies, monkeypatch):
    network = tiny.model("qwen2")
    for name, weight in network.named_parameters():
        weight.data = (weight.data.normal_() if name.endswith("proj.bias") else weight.data).to(stored).float() * scale
    monkeypatch.setattr(projections, "packing_pays", lambda rows: False)
    model = backend(network)
    assert model.score(PAIRS) == plain(network) and bool(copies) == halved
    [reply] = model.generate(PROMPTS[:1], max_tokens=6)
    assert scale < 1 or reply.text == tiny.plain_greedy(network, WORDS, PROMPTS[0], 6)


def test_decoding_replaces_a_prefills_copy(copies, monkeypatch):
    monkeypatch.setattr(projections, "FEW", 1)
    monkeypatch.setattr(projections, "MANY", 8)
    monkeypatch.setattr(projections, "REPAID", {1: 3, 8: 1})
    network = tiny.model()
    with backend(network).engine() as running, running.network.projections.packing():
        for length in (16, 2, 2, 2):
            running.network.plain(np.arange(length), np.arange(length))
        gc.collect()
        assert [bool(copy()) for copy, _ in copies] == [False] * (len(copies) // 2) + [True] * (len(copies) // 2) != []


@pytest.mark.parametrize(("tokens", "packed"), [(4, False), (40, True)])
def test_work_that_is_known_to_be_long_is_packed_for_at_once(tokens, packed, copies, monkeypatch):
    for name, value in {"FEW": 1, "MANY": 8, "LONG": {1: 32, 8: 32}, "REPAID": {1: 100, 8: 100}}.items():
        monkeypatch.setattr(projections, name, value)
    network, pair = tiny.model(), ("a" * tokens, "b")
    assert backend(network).score([pair]) == pytest.approx([tiny.plain_score(network, WORDS, *pair)], abs=2e-4)
    assert bool(copies) == packed
    copies.clear()
    [reply] = backend(network).generate(PROMPTS[:1], max_tokens=tokens)
    assert reply.text == tiny.plain_greedy(network, WORDS, PROMPTS[0], tokens) and bool(copies) == packed


def test_a_changed_weight_is_used_at_once(copies):
    network = tiny.model()
    model, weight = backend(network), network.model.layers[0].self_attn.k_proj.weight
    model.score(PAIRS)
    weight.data.mul_(2)
    assert model.score(PAIRS) == plain(network)
    copies.clear()
    pieces = model.distributions([letter * 16 for letter in "abcd"])  # a chunk each
    next(pieces), next(pieces)
    with torch.no_grad():
        weight.mul_(2)
    assert copies
    for piece in pieces:
        assert torch.allclose(piece.logprobs, tiny.plain_logprobs(network, piece.ids.tolist()), atol=1e-4)


@pytest.mark.parametrize("cause", ["memory", "no gain", "hook", "inference mode"])
def test_nothing_is_copied_where_it_would_not_fit_gain_or_be_safe(cause, copies, monkeypatch):
    with torch.inference_mode(cause == "inference mode"):
        network = tiny.model()
    if cause == "memory":
        monkeypatch.setattr(projections, "free_memory", lambda device: 2 * 4 * network.num_parameters())
    elif cause == "no gain":
        monkeypatch.setattr(projections, "packing_pays", lambda rows: False)
    elif cause == "hook":
        network.model.layers[0].mlp.up_proj.register_forward_hook(lambda _, __, output: 2 * output)
    assert backend(network).score(PAIRS) == plain(network) and not copies


def test_a_containers_limit_counts_as_the_end_of_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CGROUP", tmp_path)
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.free_memory(torch.device("cpu")) > 0
    (tmp_path / "memory.max").write_text("1000\n")
    assert memory.free_memory(torch.device("cpu")) == 0
