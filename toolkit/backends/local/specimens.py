"""Models with random weights, in the shapes of today's families, made without a network. Knows nothing of their use."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from toolkit.core.records import Json


def _shape(layers: int, width: int, inner: int, heads: tuple[int, int, int], vocabulary: int, **own: object) -> Json:
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": inner, "vocab_size": vocabulary}
    return sizes | dict(zip(("num_attention_heads", "num_key_value_heads", "head_dim"), heads, strict=True)) | own


def _linear(heads: int, width: int) -> Json:
    counts = {f"linear_num_{part}_heads": heads for part in ("key", "value")}
    return counts | {f"linear_{part}_head_dim": width for part in ("key", "value")}


TYPES = {"llama": "llama", "gpt-oss": "gpt_oss", "qwen3.5": "qwen3_5_text", "lfm2": "lfm2"}
TINY, SMALL = (4, 32, 64, (4, 2, 8), 256), (4, 256, 512, (4, 2, 64), 4096)
CONVOLUTIONAL = ["conv", "conv", "conv", "full_attention"]
SHAPES: dict[str, dict[str, Json]] = {
    "tiny": {
        "llama": _shape(*TINY),
        "gpt-oss": _shape(*TINY, num_local_experts=4, num_experts_per_tok=2, sliding_window=8),
        "qwen3.5": _shape(*TINY, **_linear(2, 8)),
        "lfm2": _shape(*TINY, layer_types=CONVOLUTIONAL),
    },
    "small": {
        "llama": _shape(*SMALL),
        "gpt-oss": _shape(*SMALL, num_local_experts=4, num_experts_per_tok=2, sliding_window=128),
        "qwen3.5": _shape(*SMALL, **_linear(4, 64)),
        "lfm2": _shape(*SMALL, layer_types=CONVOLUTIONAL),
    },
    "real": {  # each under 6 GiB in f32, so that a 16 GiB card holds it with its batches
        "llama": _shape(16, 2048, 8192, (32, 8, 64), 128256),
        "gpt-oss": _shape(4, 2880, 2880, (64, 8, 64), 201088, num_local_experts=8, sliding_window=128),
        "qwen3.5": _shape(24, 1024, 3584, (8, 2, 256), 248320, **_linear(16, 128)),
        "lfm2": _shape(16, 2048, 12288, (32, 8, 64), 65536, layer_types=CONVOLUTIONAL * 4),
    },
}


def specimen(family: str, size: str, device: str) -> transformers.PreTrainedModel:
    """In f32, with weights that bf16 holds exactly. It has no end token, so every reply is as long as it may be."""
    shape = SHAPES[size][family]
    config = transformers.AutoConfig.for_model(
        TYPES[family],
        **shape,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
        initializer_range=shape["hidden_size"] ** -0.5,
        tie_word_embeddings=size == "real",
    )
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())), torch.device(device):
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    convert(model, torch.bfloat16)
    convert(model, torch.float32)
    return model


def convert(model: transformers.PreTrainedModel, dtype: torch.dtype) -> None:
    """Rotary frequencies stay in f32, as they do when a checkpoint is loaded; `to` would round them."""
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)


def numerals(vocabulary: int) -> transformers.PreTrainedTokenizerFast:
    """A tokenizer in which a text is its ids, with spaces between them."""
    core = Tokenizer(models.WordLevel({str(token): token for token in range(vocabulary)}, unk_token="0"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core)
