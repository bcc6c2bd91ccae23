"""The packed engine against one plain pass per request."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

import toolkit as tk
from tests import tiny
from tests.shared import SMOL
from toolkit.backends.local import engine, products
from toolkit.backends.local.tree import Tree

STEM = "The quick brown fox jumps over "
PROMPTS = [STEM + "a dog", STEM + "a dot", STEM, "Zebra", "Z", STEM + "a dog", STEM * 3 + "one", STEM * 3 + "two"]
PAIRS = [(prompt, ending) for prompt in PROMPTS for ending in (" yes", " yet more", "!")]


@pytest.fixture(params=[7, 512])
def chunk(request, monkeypatch):
    monkeypatch.setattr(engine, "CHUNK", request.param)
    monkeypatch.setattr(engine, "MOST_ROWS", 3 if request.param == 7 else 64)
    return request.param


def backend(network, words=None):
    return tk.backend(network, tokenizer=words or tiny.tokenizer(), cache=False)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=8), st.integers(0, 3))
def test_a_tree_holds_each_prefix_once_and_a_node_sees_only_its_own_path(sequences, slack):
    tree = Tree([np.array(ids, np.int32) for ids in sequences])
    assert len(tree) == len({tuple(ids[:stop]) for ids in sequences for stop in range(1, len(ids) + 1)})
    for ids, path in zip(sequences, tree.nodes_at([np.arange(len(ids)) for ids in sequences]), strict=True):
        assert tree.tokens[path].tolist() == ids
        assert tree.depths[path].tolist() == list(range(len(ids)))
        assert np.flatnonzero(tree.visible(path[-1:], np.arange(len(tree)))).tolist() == path.tolist()
    cohorts = list(tree.cohorts(slack))
    assert [branch for branches, _ in cohorts for branch in branches] == list(range(len(tree.branches)))
    for branches, common in cohorts:
        assert len({tuple(tree.branches[branch][:common]) for branch in branches}) == 1


@pytest.mark.parametrize("architecture", [*tiny.ARCHITECTURES, "qwen3_5_text"])
def test_every_verb_gives_the_plain_numbers(architecture, chunk):
    network, words = tiny.model(architecture), tiny.tokenizer()
    model = backend(network)
    assert model.score(PAIRS) == pytest.approx([tiny.plain_score(network, words, *pair) for pair in PAIRS], abs=2e-4)
    assert model.provenance()["engine_path"] == tiny.PATHS.get(architecture, "packed")
    replies = model.generate(PROMPTS, max_tokens=12)
    assert [reply.text for reply in replies] == [tiny.plain_greedy(network, words, prompt, 12) for prompt in PROMPTS]
    plain = [tiny.plain_logprobs(network, words.encode(prompt)) for prompt in PROMPTS]
    expected = [logprobs[-1, words.encode("AB")].tolist() for logprobs in plain]
    assert np.allclose(model.next_token(PROMPTS, ["A", "B"]), expected, atol=1e-4)
    pieces = list(model.distributions(PROMPTS))
    assert max(len(piece.logprobs) for piece in pieces) <= chunk
    for index, logprobs in enumerate(plain):
        assert torch.allclose(torch.cat([p.logprobs for p in pieces if p.text == index]), logprobs, atol=1e-4)


@pytest.mark.parametrize("rope_type", ["dynamic", "longrope"])
def test_rotations_that_depend_on_length_are_not_mixed_in_one_pass(rope_type):
    rope = {"rope_type": rope_type, "rope_theta": 1e4, "factor": 4.0}
    if rope_type == "longrope":
        rope |= {"short_factor": [1.0] * 4, "long_factor": [5.0] * 4, "original_max_position_embeddings": 60}
    network, words = tiny.model(rope_parameters=rope, max_position_embeddings=240), tiny.tokenizer()
    assert backend(network).score(PAIRS) == pytest.approx(
        [tiny.plain_score(network, words, *p) for p in PAIRS], abs=2e-4
    )


def test_a_model_that_leaks_between_neighbours_is_found_out_and_run_plainly():
    network, words = tiny.model(), tiny.tokenizer()
    network.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output.cumsum(1))
    assert backend(network).score(PAIRS) == pytest.approx(
        [tiny.plain_score(network, words, *p) for p in PAIRS], abs=2e-4
    )


@pytest.mark.parametrize("name", [SMOL, "openai-community/gpt2"])
def test_real_models_match_one_plain_pass_per_request(name):
    network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    words = AutoTokenizer.from_pretrained(name)
    preamble = " ".join(f"Fact {n}: {n} and {n} make {2 * n}." for n in range(55))
    contexts = ["Question: What melts ice?\nAnswer:", "Question: What is 2 + 2?\nAnswer:", preamble + "\nAnswer:"]
    pairs = [(context, ending) for context in contexts for ending in (" heat from the sun", " heat and salt", " 4")]
    model = tk.backend(name, chat_template="off", device="cpu")
    assert model.score(pairs) == pytest.approx([tiny.plain_score(network, words, *pair) for pair in pairs], abs=1e-3)
    assert model._packing.length
    assert [r.text for r in model.generate(contexts, max_tokens=10)] == [
        tiny.plain_greedy(network, words, context, 10) for context in contexts
    ]


def test_each_shared_token_is_computed_once_and_logits_only_where_read(chunk):
    network = tiny.model()
    model = backend(network)
    model.score([("warm", " up")])
    passes, rows = tiny.watch(network), []
    network.lm_head.register_forward_hook(lambda _, __, logits: rows.append(logits.shape[1]))
    document = STEM * 30
    model.score([(document + question, option) for question in "xy" for option in "ABCD"])
    assert (sum(map(len, passes)), sum(rows)) == (len(document) + 2, 2)
    assert max(map(len, passes)) <= chunk
    passes.clear()
    replies = model.generate([document + "x", document + "y"], n=5, temperature=1, max_tokens=6)
    assert sum(map(len, passes)) == len(document) + 2 + sum(reply.tokens - 1 for reply in replies)


def test_generation_is_batched():
    network = tiny.model()
    model = backend(network)
    model.score([("warm", " up")])
    passes = tiny.watch(network)
    model.generate([f"question {n}" for n in range(20)], max_tokens=5)
    assert len(passes) == 5


@pytest.mark.parametrize("architecture", ["llama", "mistral", "gemma2", "gpt2", "gpt_oss", "lfm2"])
def test_decoding_by_weighted_sums_gives_the_plain_text_and_copies_no_buffer(architecture, chunk, monkeypatch):
    network, words, sums, tables = tiny.model(architecture), tiny.tokenizer(), products.embedding_bag, []
    monkeypatch.setattr(products, "SMALL", 0)
    monkeypatch.setattr(
        products, "embedding_bag", lambda bags, table, **given: tables.append(table) or sums(bags, table, **given)
    )
    for prompts in PROMPTS, PROMPTS[-2:]:  # without a common prefix, and with one
        replies = backend(network).generate(prompts, max_tokens=12)
        assert [reply.text for reply in replies] == [tiny.plain_greedy(network, words, one, 12) for one in prompts]
    assert 0 < len({table.data_ptr() for table in tables}) < len(tables) / 4


@pytest.mark.parametrize("part", [{}, {"lines": slice(3, 70)}, {"columns": slice(9, 90)}, {"columns": slice(80, 90)}])
def test_a_thin_product_is_the_matrix_product(part):
    buffer = torch.randn(9, 3, 96, 96, generator=torch.Generator().manual_seed(0))[:8]
    many = buffer[:, :, part.get("lines", slice(None)), part.get("columns", slice(None))]
    few = many.mT[:, :, :3]
    assert torch.allclose(products.product(few, buffer, **part), few @ many, atol=1e-4)


def test_long_replies_outgrow_their_first_buffer():
    network, words = tiny.model(), tiny.tokenizer()
    network.lm_head.weight.data[1] = 0
    replies = backend(network).generate(PROMPTS[:2], max_tokens=300)
    assert replies[0].tokens == 300
    assert [reply.text for reply in replies] == [tiny.plain_greedy(network, words, p, 300) for p in PROMPTS[:2]]


@pytest.mark.parametrize("architecture", ["gpt2", "mamba", "qwen3_5_text"])
def test_company_and_order_change_no_score_or_sample(architecture, chunk):
    model = backend(tiny.model(architecture))
    prompts = ["abc", "x" * 40, "abd"]
    alone = [model.score([(prompt, " z")])[0] for prompt in prompts]
    assert model.score([(prompt, " z") for prompt in prompts[::-1]])[::-1] == pytest.approx(alone, abs=1e-4)
    settings = {"max_tokens": 8, "temperature": 1.5, "top_p": 0.95, "n": 2}
    samples = [reply.text for prompt in prompts for reply in model.generate([prompt], **settings)]
    assert [reply.text for reply in model.generate(prompts, **settings)] == samples
    assert len(set(samples)) == 6
    assert [reply.text for reply in model.generate(prompts, **settings, seed=1)] != samples


@pytest.mark.parametrize("settings", [{}, {"top_k": 3}, {"top_p": 0.4}, {"min_p": 0.3}])
def test_samples_follow_the_distribution_that_transformers_would_draw_from(settings):
    from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    network, words = tiny.model(), tiny.tokenizer()
    scores = tiny.plain_logprobs(network, words.encode("abc"))[-1:] / 0.7
    for name, value in settings.items():
        scores = {"top_k": TopKLogitsWarper, "top_p": TopPLogitsWarper, "min_p": MinPLogitsWarper}[name](value)(
            None, scores
        )
    texts = [
        reply.raw for reply in backend(network).generate(["abc"], n=3000, max_tokens=1, temperature=0.7, **settings)
    ]
    expected = scores.softmax(-1)[0, 3:].numpy()
    seen = np.array([texts.count(words.decode([token])) for token in range(3, 100)]) / 3000
    assert np.abs(seen - expected).max() < 0.03
    assert not seen[expected == 0].any()


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_running_out_of_memory_shrinks_the_work_and_changes_no_result(architecture):
    network, most = tiny.model(architecture), [1000]
    model = backend(network)
    settings = {"max_tokens": 8, "temperature": 1, "n": 3}
    scores, replies = model.score(PAIRS), model.generate(PROMPTS, **settings)

    def allocate(_, inputs):
        if inputs[0].numel() > most[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")

    network.get_input_embeddings().register_forward_pre_hook(allocate)
    most[0] = 10
    assert model.score(PAIRS) == pytest.approx(scores, abs=1e-4)
    assert model.generate(PROMPTS, **settings) == replies
    most[0] = 0
    with pytest.raises(tk.EvalbookError, match="memory ran out"):
        model.score(PAIRS)
