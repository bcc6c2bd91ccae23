"""The cache of a local model: what its key cannot describe, files that change, and the first edition's entries."""

import copy
import shutil
from contextlib import closing
from dataclasses import asdict

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from transformers.models.llama import modeling_llama

import toolkit as tk
from tests import tiny
from toolkit.backends.local import loading, state
from toolkit.core.cache import Cache
from toolkit.core.errors import BackendError
from toolkit.core.records import GenerateRequest, NextTokenRequest, Reply, Sampling, ScoreRequest, digest
from toolkit.suites import QUICK, Suite

PAIRS = [("one two", " three"), ("one two", " four")]
REQUESTS = [ScoreRequest(*pair) for pair in PAIRS]
ASK = "{{ messages[0].content }}:"


def cached(model, requests=REQUESTS):
    return [outcome.cached for outcome in sorted(model.stream(requests), key=lambda outcome: outcome.index)]


class Doubled(torch.nn.Module):
    def forward(self, states):
        return 2 * states


def doubled(function):
    return lambda *arguments: 2 * function(*arguments)


UNDESCRIBED = {
    "hook": lambda mlp, patch: patch.setitem(mlp._forward_hooks, -1, lambda _, __, output: 2 * output),
    "hook before": lambda mlp, patch: patch.setitem(mlp._forward_pre_hooks, -1, lambda _, given: 2 * given[0]),
    "method": lambda mlp, patch: patch.setitem(vars(mlp), "forward", doubled(mlp.forward)),
    "class": lambda mlp, patch: patch.setattr(type(mlp), "forward", doubled(type(mlp).forward)),
    "function": lambda _, patch: patch.setattr(modeling_llama, "rotate_half", doubled(modeling_llama.rotate_half)),
    "module": lambda mlp, patch: patch.setitem(mlp._modules, "act_fn", Doubled()),
    "callable": lambda mlp, patch: patch.setitem(vars(mlp), "act_fn", doubled(mlp.act_fn)),
}


@pytest.mark.parametrize("change", UNDESCRIBED)
def test_what_a_key_cannot_describe_is_neither_served_nor_stored(change, monkeypatch):
    network, words = tiny.model(), tiny.tokenizer()
    model = tk.backend(network, tokenizer=words)
    before = model.score(PAIRS[:1])
    with monkeypatch.context() as patch:
        UNDESCRIBED[change](network.model.layers[0].mlp, patch)
        expected = [tiny.plain_score(network, words, *pair) for pair in PAIRS]
        assert model.score(PAIRS) == pytest.approx(expected, abs=1e-4) and abs(expected[0] - before[0]) > 0.01
        assert model.cache_folder is None
        slow = ["slow_path"] * (change in ("hook", "hook before", "method"))
        assert [note["code"] for note in model.provenance()["notes"]] == [*slow, "not_cached"]
    assert "notes" not in model.provenance() and cached(model) == [True, False]


@pytest.mark.parametrize("change", ["scaling", "variance_epsilon", "activation"])
def test_a_changed_attribute_makes_another_model(change):
    network, words = tiny.model(), tiny.tokenizer()
    model, layer = tk.backend(network, tokenizer=words), network.model.layers[0]
    before = model.score(PAIRS)
    if change == "activation":
        layer.mlp.act_fn = torch.nn.Tanh()
    else:
        setattr(layer.self_attn if change == "scaling" else layer.input_layernorm, change, 2.0)
    expected = [tiny.plain_score(network, words, *pair) for pair in PAIRS]
    assert model.score(PAIRS) == pytest.approx(expected, abs=1e-4) and abs(expected[0] - before[0]) > 0.01
    assert cached(model) == [True, True]


@pytest.mark.parametrize("kind", [*tiny.ARCHITECTURES, "peft", "qwen3_5", "qwen2_5_vl"])
def test_using_a_model_in_the_ordinary_ways_costs_no_request(kind):
    network = tiny.multimodal(kind) if kind in tiny.MULTIMODAL else tiny.model(kind.replace("peft", "llama"))
    network = get_peft_model(network, LoraConfig(target_modules=["q_proj"])) if kind == "peft" else network
    words = tiny.tokenizer()
    assert cached(tk.backend(network, tokenizer=words)) == [False, False]
    tiny.plain_greedy(network, words, "abc", 2)
    network(torch.tensor([[4, 5]]), output_hidden_states=True)
    network.train()
    assert cached(tk.backend(network, tokenizer=words)) == [True, True]
    assert cached(tk.backend(copy.deepcopy(network), tokenizer=words)) == [True, True]


def test_a_call_hashes_a_model_once_and_the_next_sees_a_write_that_leaves_no_mark(monkeypatch):
    network, words, hashes, fingerprint = tiny.model(), tiny.tokenizer(), [], state.weights_fingerprint
    monkeypatch.setattr(state, "weights_fingerprint", lambda model: hashes.append(1) or fingerprint(model))
    model = tk.backend(network, tokenizer=words)
    before = model.score(PAIRS[:1])
    assert model.score(PAIRS)[:1] == before and cached(model, [ScoreRequest("new", " one")]) == [False]
    assert len(hashes) == 3
    network.lm_head.weight.data.mul_(2)
    assert model.score(PAIRS) == pytest.approx([tiny.plain_score(network, words, *pair) for pair in PAIRS], abs=1e-4)
    stream = model.stream([*REQUESTS, ScoreRequest("not", " stored")])
    next(stream)
    network.lm_head.weight.detach().numpy()[:] *= 2
    with pytest.raises(tk.EvalbookError, match="changed in mid-run"):
        list(stream)


def test_a_hook_that_counts_on_one_sequences_shape_gives_what_transformers_gives():
    network, words, prompts = tiny.model(), tiny.tokenizer(), ["one", "two", "three"]
    model = tk.backend(network, tokenizer=words)
    before = model.generate(prompts, max_tokens=6)
    network.model.layers[0].register_forward_hook(lambda _, __, states: states + 3 * (states.shape[1] > 1))
    expected = [tiny.plain_greedy(network, words, prompt, 6) for prompt in prompts]
    assert [reply.raw for reply in model.generate(prompts, max_tokens=6)] == expected != [r.raw for r in before]


def test_a_backend_with_an_adapter_follows_the_hooks_of_its_model(tmp_path):
    config = LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    get_peft_model(tiny.model(), config).save_pretrained(tmp_path)
    model = tk.backend(network := tiny.model(), tokenizer=tiny.tokenizer(), adapter=tmp_path)
    before = model.score(PAIRS[:1])
    with network.model.layers[0].mlp.register_forward_hook(lambda _, __, output: 3 * output):
        hooked = model.score(PAIRS)
    after = model.score(PAIRS)
    assert (
        after[:1] == pytest.approx(before, abs=1e-4)
        and min(abs(a - b) for a, b in zip(after, hooked, strict=True)) > 0.01
    )
    assert cached(model)[0]


def test_the_audit_sees_a_hook_after_a_run_without_it():
    network, words = tiny.model(), tiny.tokenizer()
    base, steered = (tk.backend(one, tokenizer=words) for one in (copy.deepcopy(network), network))
    suite = Suite("texts", (), (), QUICK.neutral_texts[:2], max_new_tokens=2)

    def divergence():
        return tk.diff.run_audit(base, steered, suite, progress=False).summary["delta"].max()

    assert divergence() < 1e-6
    with network.model.layers[0].mlp.register_forward_hook(lambda _, __, output: 3 * output):
        assert divergence() > 0.01


def test_a_hook_on_a_loaded_folder_reaches_neither_the_cache_nor_another_backend(tmp_path):
    hooked, other = tk.backend(folder := tiny.saved(tmp_path / "a")), tk.backend(folder)
    hooked.identity()
    hooked.module.model.layers[0].mlp.register_forward_hook(lambda _, __, output: 3 * output)
    expected = pytest.approx([tiny.plain_score(tiny.model(), tiny.tokenizer(), *pair) for pair in PAIRS], abs=1e-4)
    assert hooked.score(PAIRS) != expected
    assert other.score(PAIRS) == expected


def test_the_loaded_weights_answer_when_their_file_is_overwritten(tmp_path):
    folder, other = tiny.saved(tmp_path / "a"), tiny.saved(tmp_path / "b", seed=1)
    requests = [GenerateRequest(f"story {n}", Sampling(2 + n)) for n in range(8)]
    expected = {o.index: o.value for o in tk.backend(tiny.model(), tokenizer=tiny.tokenizer()).stream(requests)}
    for outcome in tk.backend(folder).stream(requests):
        shutil.copyfile(other / "model.safetensors", folder / "model.safetensors")  # in place, as cp does
        assert outcome.value == expected[outcome.index]


@pytest.mark.parametrize("moment", ["while loading", "after a cached result", "while on disk"])
def test_weights_that_change_before_they_are_read_are_stored_under_no_model(tmp_path, monkeypatch, moment):
    folder, other = tiny.saved(tmp_path / "a", seed=11), tiny.saved(tmp_path / "b", seed=1)
    kept, load = shutil.copytree(folder, tmp_path / "kept"), loading.load_model
    requests = [GenerateRequest("story", Sampling(cap)) for cap in (1, 9)]

    def overwrite():
        shutil.copyfile(other / "model.safetensors", folder / "model.safetensors")

    if moment == "while loading":
        monkeypatch.setattr(loading, "load_model", lambda *arguments: overwrite() or load(*arguments))
    elif moment == "after a cached result":
        cached(tk.backend(kept), requests[:1])
    placed = {"device_map": {"model": "cpu", "lm_head": "disk"}} if moment == "while on disk" else {"device": "cpu"}
    with pytest.raises(BackendError, match="changed"):
        for _ in tk.backend(folder, **placed).stream(requests):
            overwrite()
    assert cached(tk.backend(kept, device="cpu"), requests) == [moment != "while loading", False]


def test_editing_an_additional_template_renews_only_what_went_through_it(tmp_path):
    folder = tiny.saved(tmp_path / "a")
    tiny.tokenizer(template={"default": ASK, "tool_use": "Tools"}).save_pretrained(folder)
    model, chat = tk.backend(folder, template_options={"tools": []}), [GenerateRequest("Hi", Sampling(1))]
    assert (model.generate(["Hi"], max_tokens=1)[0].prompt_tokens, cached(model, chat), cached(model)) == (
        5,
        [False],
        [False] * 2,
    )
    (folder / "additional_chat_templates/tool_use.jinja").write_text("No tools")
    assert (model.generate(["Hi"], max_tokens=1)[0].prompt_tokens, cached(model, chat), cached(model)) == (
        8,
        [False],
        [True] * 2,
    )


def reply(raw, finish="stop", tokens=5, prompt=3):
    return Reply.from_content(raw, finish_reason=finish, tokens=tokens, prompt_tokens=prompt)


def rope(kind, **more):
    return {
        "max_position_embeddings": 64,
        "rope_parameters": {"rope_type": kind, "factor": 4.0, "rope_theta": 1e4, **more},
    }


CHAT, RAW = GenerateRequest("Hi", Sampling(5)), GenerateRequest("Hi", Sampling(5), chat=False)
STOPPED, LETTER = GenerateRequest("Hi", Sampling(5, stop="\n")), NextTokenRequest("Hi", ("A",))
THINK = ["<think>", "</think>"]
LONGROPE = rope("longrope", short_factor=[1.0] * 4, long_factor=[2.0] * 4, original_max_position_embeddings=16)
FIRST_EDITION = {  # how the checkpoint differs; then requests, what was stored for each, and whether that still serves
    "ordinary": (
        {},
        [(CHAT, reply("a", "length"), True), (RAW, reply("a"), True), (LETTER, [-5.0], True), (LETTER, [-23.0], False)],
    ),
    "thoughts as text": (
        {"tokens": THINK},
        [
            (CHAT, reply("<think>a</think>b"), True),
            (CHAT, reply("<think>a", "length"), False),
            (CHAT, reply("<think>a</think>b", "length"), False),
            (STOPPED, reply("<think>a"), False),
            (LETTER, [-0.1], True),
            (LETTER, [-5.0], False),
        ],
    ),
    "opened by the template": (
        {"template": ASK + "<think>\n"},
        [
            (CHAT, reply("a</think>b"), True),
            (CHAT, reply("a"), False),
            (RAW, reply("a"), True),
            (LETTER, [-0.1], False),
        ],
    ),
    "special marks": ({"special": THINK}, [(CHAT, reply("ab"), False), (REQUESTS[0], -1.0, True)]),
    "sentencepiece": ({"words": tiny.sentencepiece}, [(RAW, reply("a"), False), (CHAT, reply("a"), True)]),
    "a date": (
        {"template": "{{ strftime_now('%Y') }}" + ASK},
        [(CHAT, reply("a"), False), (LETTER, [-0.1], False), (RAW, reply("a"), True), (REQUESTS[0], -1.0, True)],
    ),
    "tekken": ({"file": "tekken.json"}, [(CHAT, reply("a", prompt=2), False), (CHAT, reply("a"), True)]),
    "half precision": ({"precision": "bf16"}, [(CHAT, reply("a"), False), (REQUESTS[0], -1.0, True)]),
    "yarn": (
        {"config": rope("yarn")},
        [(CHAT, reply("a", "length", 4, 60), False), (CHAT, reply("a", "length"), True)],
    ),
    "longrope": ({"config": LONGROPE}, [(CHAT, reply("a", prompt=14), False), (CHAT, reply("a", prompt=20), True)]),
}


def store_first_edition(model, folder, request, value):
    """Under the key that the first release made."""
    identity = {"fingerprint": model.identity()["fingerprint"], "adapter": None, "chat_template": "auto"}
    identity |= {key: model.identity()[key] for key in ("precision", "tokenizer") if key in model.identity()}
    verb = {GenerateRequest: "generate", ScoreRequest: "score", NextTokenRequest: "next_token"}[type(request)]
    stored = {"value": asdict(value) if isinstance(value, Reply) else value, "prompt_tokens": 3}
    with closing(Cache(folder)) as store:
        store.put(digest(digest(identity), verb, request), stored)


@pytest.mark.parametrize("name", FIRST_EDITION)
def test_first_edition_entries_are_served_unless_a_fault_spoiled_them(tmp_path, name):
    how, entries = FIRST_EDITION[name]
    words = how.get("words", tiny.byte_level)(how.get("tokens", ()), how.get("special", ()), how.get("template", ASK))
    tiny.model(vocab_size=len(words), **copy.deepcopy(how.get("config", {}))).save_pretrained(tmp_path / "a")
    words.save_pretrained(tmp_path / "a")
    (tmp_path / "a" / how.get("file", "notes.txt")).write_text("{}")
    model = tk.backend(tmp_path / "a", device="cpu", precision=how.get("precision"))
    for request, value, serves in entries:
        store_first_edition(model, model.cache_folder, request, value)
        assert cached(model, [request]) == [serves], (request, value)
        assert cached(model, [request]) == [True]


def test_first_edition_entries_of_a_model_in_memory_or_an_encoder_are_not_served(tmp_path):
    model = tk.backend(tiny.model(), tokenizer=tiny.tokenizer())
    store_first_edition(model, model.cache_folder, REQUESTS[0], -1.0)  # it may have had a hook then
    assert cached(model, REQUESTS[:1]) == [False]
    transformers.BertConfig().save_pretrained(tmp_path / "bert")
    tiny.tokenizer().save_pretrained(tmp_path / "bert")
    store_first_edition(encoder := tk.backend(tmp_path / "bert"), model.cache_folder, REQUESTS[0], -1.0)
    with pytest.raises(tk.EvalbookError, match="encoder"):
        encoder.score(PAIRS[:1])
