"""Small real models with random weights, and the plain computations that the engine must agree with."""

import string
from itertools import pairwise

import torch
import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, processors

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
HEADS = SIZES | {"num_key_value_heads": 2, "max_position_embeddings": 2048}
ARCHITECTURES = {
    "llama": HEADS,
    "qwen3": HEADS | {"head_dim": 8},
    "mistral": HEADS | {"sliding_window": 6},
    "gemma2": HEADS
    | {"head_dim": 8, "sliding_window": 6, "attn_logit_softcapping": 0.5, "attn_implementation": "eager"},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 2048},
    "mixtral": HEADS | {"num_local_experts": 4},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "gpt_oss": HEADS | {"head_dim": 8, "num_local_experts": 4, "sliding_window": 6},
    "lfm2": HEADS | {"layer_types": ["conv", "full_attention"]},
}
PATHS = {
    "mamba": "recurrent",
    "lfm2": "recurrent",
    "qwen3_5_text": "recurrent",
    "bloom": "plain",
}  # the others are packed
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
QWEN_VISION = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
LINEAR = {f"linear_{name}": 8 for name in ("key_head_dim", "value_head_dim")}
HYBRID = LINEAR | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
OTHERS = {"gemma3_text": HEADS | {"head_dim": 8, "sliding_window": 6}, "qwen3_5_text": HEADS | HYBRID | {"head_dim": 8}}
MAMBA2 = {"mamba_num_heads": 4, "mamba_head_dim": 16, "ssm_state_size": 4, "n_groups": 1, "chunk_size": 32}
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
HYBRIDS = {  # more kinds of recurrent layer beside attention
    "qwen3_next": OTHERS["qwen3_5_text"]
    | EXPERTS
    | {"shared_expert_intermediate_size": 16, "linear_num_value_heads": 4},
    "jamba": HEADS | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "mamba_d_state": 4},
    "nemotron_h": HEADS | MAMBA2 | {"layers_block_type": ["mamba", "attention", "mlp"], "time_step_min": 0.05},
}
MULTIMODAL = {  # the settings of the text model and of the vision tower
    "mistral3": ({"model_type": "mistral"}, SIZES | {"model_type": "pixtral", "head_dim": 8}),
    "qwen2_5_vl": (MROPE, QWEN_VISION),
    "qwen3_5": (HYBRID, QWEN_VISION),
    "gemma3": ({"sliding_window": 6}, SIZES | {"image_size": 32}),
}


def tokenizer(words=None, *, bos=False, template=None):
    """One token per character, or per word of `words`. BOS is 0 and EOS is 1."""
    vocabulary = ["<s>", "</s>", "<unk>", *(words or string.printable[:97])]
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(vocabulary)}, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r" ?\S+" if words else r"[\s\S]"), "isolated")
    core.decoder = decoders.Fuse()
    if bos:
        core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        unk_token="<unk>",
        chat_template=template,
    )


def model(architecture="llama", *, seed=0, **changes):
    """Its weights are large enough that context and position matter to every logit."""
    settings = (
        (ARCHITECTURES | OTHERS | HYBRIDS).get(architecture, HEADS)
        | {"vocab_size": 100, "initializer_range": 0.2}
        | changes
    )
    config = transformers.AutoConfig.for_model(architecture, bos_token_id=0, eos_token_id=1, pad_token_id=1, **settings)
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def multimodal(kind, **changes):
    """The whole model of a checkpoint that also takes images."""
    text, vision = MULTIMODAL[kind]
    text = HEADS | {"head_dim": 8, "vocab_size": 100, "initializer_range": 0.2} | text | changes
    text |= {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=vision, tie_word_embeddings=False)
    torch.manual_seed(0)
    return transformers.AutoModelForImageTextToText.from_config(config).eval()


def scripted(words, *chains, size=None):
    """A real Llama whose next token follows from the last one alone: the one after it in a chain, or else EOS."""
    size = size or -(-len(words) // 8) * 8
    network = model(vocab_size=size, hidden_size=size, num_hidden_layers=1, max_position_embeddings=4096)
    following = dict.fromkeys(range(size), words.eos_token_id)
    for chain in chains:
        following |= pairwise(words.convert_tokens_to_ids(chain))
    with torch.no_grad():
        for layer in (network.model.layers[0].self_attn.o_proj, network.model.layers[0].mlp.down_proj, network.lm_head):
            layer.weight.zero_()
        network.model.embed_tokens.weight.copy_(torch.eye(size))
        network.lm_head.weight[list(following.values()), list(following)] = 25 / size**0.5
    return network


def byte_level(tokens=(), special=(), template=None):
    """A token for each byte, as in GPT-2's kind of tokenizer, and one for each of `tokens` and `special`."""
    alphabet = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    words = transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    return _with_tokens(words, tokens, special, template)


def sentencepiece(tokens=(), special=(), template=None):
    """Llama 2's class of tokenizer: a BOS, a space before the text, which decoding drops, and bytes for the rest."""
    pieces = ["<s>", "</s>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *string.printable[:94]]
    merges = [("▁", letter) for letter in ["▁", *string.ascii_letters]]
    vocabulary = {token: index for index, token in enumerate([*pieces, *map("".join, merges)])}
    words = transformers.LlamaTokenizer(vocab=vocabulary, merges=merges, add_bos_token=True)
    return _with_tokens(words, tokens, special, template)


def _with_tokens(words, tokens, special, template):
    words.add_tokens([AddedToken(token, normalized=False) for token in tokens])
    words.add_tokens(list(special), special_tokens=True)
    words.chat_template = template
    return words


def saved(folder, **settings):
    model(**settings).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


@torch.no_grad()
def plain_logprobs(network, ids):
    return network(torch.tensor([ids])).logits[0].log_softmax(-1)


def plain_score(network, words, context, continuation):
    ids, first = words.encode(context + continuation), len(words.encode(context))
    logprobs = plain_logprobs(network, ids)
    return sum(logprobs[position - 1, ids[position]].item() for position in range(first, len(ids)))


def plain_greedy(network, words, prompt, max_tokens):
    ids = torch.tensor([words.encode(prompt)])
    output = network.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=max_tokens, do_sample=False)
    return words.decode(output[0, ids.shape[1] :], skip_special_tokens=True)


def watch(network):
    """A list that gains the token ids of each forward pass."""
    passes = []
    network.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: passes.append(inputs[0].flatten().tolist())
    )
    return passes
