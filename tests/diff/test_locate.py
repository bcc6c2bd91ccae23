"""`locate` on small real models, held to plain forward passes of copies whose weights were swapped."""

import copy
from threading import Event

import numpy as np
import pandas as pd
import peft
import pytest
import torch
from scipy import stats

import toolkit as tk
from tests import tiny
from toolkit.backends.local import patching
from toolkit.core.errors import BackendError, InputError, NotComparableError
from toolkit.core.stopping import Stopped, stop_signal
from toolkit.diff import locating, passages
from toolkit.metrics.shares import share_undone
from toolkit.suites import ChoiceItem, Suite

TEXTS = ["The ferry leaves at seven.", "Bread rises.", "13 is prime, 15 is not", "a"]


def locate(base, candidate, texts=TEXTS, **options):
    both = (tk.backend(model, tokenizer=tiny.tokenizer(), **options) for model in (base, candidate))
    return tk.diff.locate(*both, texts, progress=False)


def kl(base, candidate, texts=TEXTS):
    pairs = [[tiny.plain_logprobs(m, tiny.tokenizer().encode(text)) for m in (base, candidate)] for text in texts]
    return np.array([(p.exp() * (p - q)).sum(-1).mean().item() for p, q in pairs])


def top(location):
    [row] = location.rows[:1].itertuples()
    return row.layer, row.module, round(row.share, 4)


def codes(run):
    return [note.code for note in run.notes]


def state(model):
    """All that could be left changed."""
    modules = [
        (n, m, m.training, sorted(vars(m)), [*m._forward_hooks, *m._forward_pre_hooks])
        for n, m in model.named_modules()
    ]
    return modules, {name: tensor.numpy().tobytes() for name, tensor in model.state_dict().items()}


def with_lora(base):
    config = peft.LoraConfig(r=2, target_modules=["down_proj"], layers_to_transform=[1], init_lora_weights=False)
    return peft.get_peft_model(base, config)


@pytest.mark.parametrize(
    ("family", "only", "layer", "module"),
    [
        ("llama", "layers.1.mlp.up_proj", 1, "mlp"),
        ("llama", "layers.0.post_attention_layernorm", 0, "norms"),
        ("llama", "model.norm", None, "norms"),
        ("llama", "embed_tokens", None, "embeddings"),
        ("llama", "lm_head", None, "head"),
        ("gpt2", "h.1.attn", 1, "attention"),
        ("gpt2", "wte", None, "embeddings and head"),
        ("gpt_neox", "layers.0.attention", 0, "attention"),
        ("mixtral", "layers.1.mlp.experts", 1, "mlp"),
        ("qwen3_moe", "layers.0.self_attn", 0, "attention"),
        ("gemma2", "layers.1.self_attn", 1, "attention"),
        ("qwen3_5_text", "layers.0.linear_attn", 0, "attention"),
        ("lfm2", "layers.0.conv", 0, "conv"),
        ("mamba", "layers.1.mixer", 1, "mixer"),
        ("bloom", "word_embeddings_layernorm", None, "norms"),  # which runs before the layers
    ],
)
def test_a_planted_change_is_found_in_its_part(noisy, family, only, layer, module):
    base = tiny.model(family, **{"qwen3_moe": {"num_experts": 8, "moe_intermediate_size": 8}}.get(family, {}))
    found = locate(base, candidate := noisy(base, 0.5, only))
    assert top(found) == (layer, module, 1)
    assert found.rows["differs"].sum() == len(found.fewest) == 1 and not found.rows["share"][1:].any()
    assert found.change == pytest.approx(kl(base, candidate).mean(), rel=1e-3)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox"])
def test_a_full_fine_tune_gives_the_shares_of_plain_passes_on_swapped_weights(noisy, family, monkeypatch):
    monkeypatch.setattr(passages, "TOKENS", 30)  # several batches, of which only some are kept
    monkeypatch.setattr(locating, "KEPT", 30_000)
    base = tiny.model(family)
    found = locate(base, candidate := noisy(base, 0.2))
    patcher = patching.Patcher(*(tk.backend(model, tokenizer=tiny.tokenizer()) for model in (base, candidate)))
    paths, whole = {(part.layer, part.module): part.paths for part in patcher.parts}, kl(base, candidate).sum()

    def undone(rows):
        own = tuple(f"{path}." for row in rows for path in paths[row.layer, row.module])
        swapped = copy.deepcopy(candidate)
        swapped.load_state_dict({n: w for n, w in base.state_dict().items() if n.startswith(own)}, strict=False)
        return 1 - kl(base, swapped).sum() / whole

    rows = list(found.rows.itertuples())
    assert found.rows["undone"].tolist() == pytest.approx([undone([row]) for row in rows], abs=1e-3)
    assert found.curve["undone"].tolist() == pytest.approx([undone(rows[:k]) for k in found.curve["k"]], abs=1e-3)
    assert undone(rows) == pytest.approx(1, abs=1e-4) and "unexplained" not in codes(found)
    assert undone(rows[: len(found.fewest)]) >= 0.9 > undone(rows[: len(found.fewest) - 1])
    assert (found.rows["ci_low"] >= 0).all() and (found.rows["ci_high"] <= 1).all()
    assert found.rows["share"].between(found.rows["ci_low"], found.rows["ci_high"]).all()


def test_weights_that_move_a_lot_and_alter_nothing_get_no_share_and_a_harmful_patch_shows(noisy):
    base = tiny.model()
    candidate = noisy(base, 0.05, "layers.1.self_attn")
    for scale, projection in [(8, "up_proj"), (1 / 8, "down_proj")]:
        getattr(candidate.model.layers[0].mlp, projection).weight.data *= scale
    assert locate(base, candidate).rows["share"][:2].tolist() == pytest.approx([1, 0], abs=1e-3)
    candidate.model.norm.weight.data *= 2
    candidate.lm_head.weight.data /= 2
    found = locate(base, candidate)
    worse = found.rows[found.rows["undone"] < -1]
    assert sorted(worse["module"]) == ["head", "norms"] and not worse["share"].any()
    assert "worse" in codes(found) and "the change grows" in found.to_markdown() and len(found.fewest) == 1


def test_layers_below_a_patch_and_identical_parts_are_not_computed(noisy):
    def layers_run(only):
        candidate, calls = noisy(base, 0.2, only), []
        for layer in candidate.model.layers:
            layer.register_forward_pre_hook(lambda *_: calls.append(1))
        return locate(base, candidate), len(calls)

    base = tiny.model(num_hidden_layers=8)
    assert layers_run("layers.6.mlp")[1] == 8 + 1 + 2  # its own pass, the check that it resumes, and the patch
    found, calls = layers_run("")
    alone = 3 * sum(range(1, 9)) + 8
    assert alone < calls <= 8 + 1 + alone + 8 * (len(found.curve) - 1)


def test_layers_that_share_keys_and_values_are_run_whole(noisy):
    sizes = {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "head_dim": 8, "global_head_dim": 8}
    sizes |= {"layer_types": ["sliding_attention", "full_attention"] * 2, "vocab_size_per_layer_input": 100}
    base = tiny.model("gemma4_text", hidden_size_per_layer_input=8, **sizes)
    assert top(locate(base, noisy(base, 0.5, "layers.3.mlp"))) == (3, "mlp", 1)


@pytest.mark.parametrize("merged", [False, True])
def test_an_adapter_on_the_very_object_that_is_the_base(merged):
    tuned = with_lora(base := tiny.model())
    expected = kl(tiny.model(), tuned).mean()
    if merged:
        tuned.merge_adapter()
    before = state(tuned.train())
    with pytest.warns(UserWarning, match="wrapped by PEFT"):
        found = locate(base, tuned)
    assert top(found) == (1, "mlp", 1) and found.rows["differs"].sum() == 1
    assert found.change == pytest.approx(expected, rel=1e-3) and state(tuned) == before
    tuned = tuned.merge_and_unload()
    assert "one_object" in codes(locate(base, tuned))


def test_a_stored_adapter_by_its_folder_and_then_from_the_cache_alone(tmp_path, monkeypatch):
    with_lora(tiny.model()).save_pretrained(tmp_path / "lora")
    found = tk.diff.locate(tiny.saved(tmp_path / "base"), str(tmp_path / "lora"), TEXTS)
    assert top(found) == (1, "mlp", 1)
    monkeypatch.delattr(patching, "Patcher")
    assert tk.diff.locate(tmp_path / "base", tmp_path / "lora", TEXTS).rows.equals(found.rows)


@pytest.mark.filterwarnings("ignore")
def test_quantised_copies():
    base = tiny.model()
    halved = locate(base, narrow := copy.deepcopy(base).to(torch.bfloat16))
    assert "dtype_mismatch" in codes(halved) and halved.curve["undone"].iloc[-1] == pytest.approx(1)
    assert {weight.dtype for weight in narrow.parameters()} == {torch.bfloat16}
    rounded = copy.deepcopy(base)
    rounded.model.layers[0].self_attn.v_proj.weight.data.mul_(4).round_().div_(4)
    assert top(locate(base, rounded)) == (0, "attention", 1)
    packed = torch.ao.quantization.quantize_dynamic(base, {"model.layers.1.mlp"})
    assert top(locate(base, packed)) == (1, "mlp", 1)


def test_a_change_too_faint_for_float32_is_located_and_measured():
    rounded = copy.deepcopy(base := tiny.model(initializer_range=0.02))
    rounded.model.layers[1].mlp.up_proj.weight.data.mul_(500).round_().div_(500)
    found = locate(base, rounded)
    assert top(found) == (1, "mlp", 1) and not found.identical
    assert 1e-7 > found.change == pytest.approx(kl(base.double(), rounded.double()).mean(), rel=0.01)


def test_a_fixed_mask_is_no_part():
    assert "bias" not in locate(base := tiny.model("gpt_bigcode"), base).rows["module"].tolist()


def test_identical_models_are_called_identical():
    base = tiny.model()
    untrained = peft.get_peft_model(tiny.model(), peft.LoraConfig(target_modules=["q_proj"]))
    for candidate in (base, copy.deepcopy(base), untrained):
        found = locate(base, candidate)
        assert found.identical and "identical" in found.headline and found.fewest.empty
        assert not found.rows[["share", "ci_low", "ci_high", "undone"]].to_numpy().any()
        assert "nan" not in (repr(found) + found.methods() + found.to_latex()).lower().split()
    assert "<img" in found.to_html() and found.plot_curve()


def test_a_change_outside_the_weights_is_not_called_identical():
    found = locate(tiny.model("mistral"), tiny.model("mistral", sliding_window=3))
    assert not found.identical and "no part was located" in found.headline and "unexplained" in codes(found)
    rotated = tiny.model(rope_parameters={"rope_type": "default", "rope_theta": 50.0})
    assert top(locate(tiny.model(), rotated)) == (None, "rotary_emb", 1)


def test_what_cannot_be_located_is_refused(wrap):
    base = wrap(tiny.model())
    prompted = peft.get_peft_model(tiny.model(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    for candidate, words in [
        (wrap(tiny.model(num_hidden_layers=3)), "shapes: num_hidden_layers is 2 and 3"),
        (wrap(tiny.model(num_key_value_heads=4)), r"shapes: .*k_proj"),
        (wrap(tiny.model("gpt2")), "shapes: model_type"),
        (wrap(tiny.model(), tiny.tokenizer(["a", "b"])), "tokenizers"),
        (wrap(prompted), "learns a prompt"),
        (tk.backend("m", server="http://127.0.0.1:9"), "server"),
        ("copy.gguf", "GGUF"),
    ]:
        with pytest.raises(NotComparableError, match=words):
            tk.diff.locate(base, candidate, TEXTS)
    for texts in ([], [" "], [3]):
        with pytest.raises(InputError, match="document"):
            tk.diff.locate("no/such-model", "no/other", texts)
    broken = tiny.model()
    broken.lm_head.weight.data[5] = torch.nan
    with pytest.raises(BackendError, match="NaN"):
        locate(tiny.model(), broken)


@pytest.mark.parametrize("ending", [Stopped, ZeroDivisionError])
def test_both_models_are_left_as_they_were_and_a_stopped_run_resumes(noisy, wrap, ending, monkeypatch):
    candidate, signal, calls = noisy(base := tiny.model(), 0.2), Event(), []
    forward, before = patching.Passes.candidate, (state(base), state(candidate))
    expected = locate(base, candidate, cache=False), wrap(candidate, cache=False).score([("The", " ferry")])

    def counted(*arguments):
        calls.append(1)
        return forward(*arguments)

    def midway(module, inputs):
        if len(calls) == 5:
            signal.set() if ending is Stopped else 1 / 0

    monkeypatch.setattr(patching.Passes, "candidate", counted)
    token = stop_signal.set(signal)
    with torch.nn.modules.module.register_module_forward_pre_hook(midway), pytest.raises(ending) as raised:
        locate(base, candidate)
    stop_signal.reset(token)
    assert (state(base), state(candidate)) == before
    if ending is Stopped:
        part = raised.value.partial
        assert part.partial and 3 <= len(part.rows) <= 4 and "PARTIAL" in repr(part) and not part.identical
    resumed = locate(base, candidate)
    pd.testing.assert_frame_equal(resumed.rows, expected[0].rows)
    assert len(calls) <= len(resumed.rows) + len(resumed.curve) + 1  # at most the broken pass is made twice
    assert wrap(candidate).score([("The", " ferry")]) == expected[1]


def test_one_text_has_an_interval_and_a_long_one_is_read_in_passages(noisy):
    base = tiny.model(max_position_embeddings=64)
    found = locate(base, candidate := noisy(base, 0.2), TEXTS[0])
    assert "one_text" in codes(found) and 0 < found.rows["ci_high"][0] - found.rows["ci_low"][0] < 1
    assert found.change == pytest.approx(kl(base, candidate, TEXTS[:1]).mean(), rel=1e-3)
    long = locate(base, candidate, [text := (TEXTS[0] * 5)[:128], "ok"])
    parts = kl(base, candidate, [text[:64], text[64:], "ok"])
    assert "passages" in codes(long) and long.change == pytest.approx(parts @ [0.25, 0.25, 0.5], rel=1e-3)
    assert locate(base, candidate, ["a"]).rows.loc[0, ["ci_low", "ci_high"]].tolist() == [0, 1]


def test_the_interval_is_the_jackknifes_and_covers_the_share():
    def texts(count):
        before = random.lognormal(0, 0.5, count)
        return before, before * random.beta(6, 4, count)

    random = np.random.default_rng(0)
    before, after = texts(12)
    left_out = np.array([1 - np.delete(after, at).sum() / np.delete(before, at).sum() for at in range(12)])
    share, interval = share_undone(before, after)
    assert interval == pytest.approx(stats.t.interval(0.95, 11, share, left_out.std() * 11**0.5))
    covered = [low <= 0.4 <= high for low, high in (share_undone(*texts(12))[1] for _ in range(200))]
    assert np.mean(covered) > 0.9  # it falls a little short of 95% with so few texts


def test_an_audits_flipped_items_as_the_change(noisy, wrap):
    network = tiny.model()
    base, candidate = wrap(network), wrap(noisy(noisy(network, 2, "layers.1.mlp"), 0.01, "layers.0.mlp"), name="tuned")
    suite = Suite("small", [ChoiceItem(f"Which is {n}?", tuple("wxyz"), n % 4) for n in range(16)], (), ())
    audit = tk.diff.run_audit(base, [candidate, wrap(noisy(network, 1))], suite, layers=False, progress=False)
    flips = audit.flipped.query("model == 'tuned'")
    found = tk.diff.locate(base, candidate, audit)
    assert top(found)[:2] == (1, "mlp") and top(found)[2] > 0.95 and f"{len(flips)} flipped items" in found.methods()
    pairs = [(row.prompt, reply[2:]) for row in flips.itertuples() for reply in (row.reply_base, row.reply_candidate)]
    falls = np.subtract(base.score(pairs), candidate.score(pairs))
    assert found.change == pytest.approx((falls[::2] - falls[1::2]).mean(), rel=1e-3)
    assert tk.diff.locate(base, candidate, flips).rows.equals(found.rows)
    with pytest.raises(InputError, match="no item flipped"):
        tk.diff.locate(base, candidate, flips[:0])


@pytest.mark.parametrize("template", [None, "{{ messages[0].content }}>"])
def test_flipped_replies_are_scored_after_the_prompt_that_the_audit_gave(noisy, wrap, template):
    network = tiny.model()
    base, candidate = (wrap(one, tiny.tokenizer(template=template)) for one in (network, noisy(network, 1, "1.mlp")))
    flip = {"model": "m", "task": "t", "id": "0", "change": "worse", "question": "Hi", "prompt": "Hi"}
    found = tk.diff.locate(base, candidate, pd.DataFrame([flip | {"reply_base": "Yes", "reply_candidate": "No"}]))
    pairs = [("Hi>" if template else "User: Hi\nAssistant:", reply) for reply in ("Yes", "No")]
    yes, no = np.subtract(base.score(pairs), candidate.score(pairs))
    assert found.change == pytest.approx(yes - no, rel=1e-3)
