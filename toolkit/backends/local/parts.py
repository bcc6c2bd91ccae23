"""A model as parts that another's can stand in for, on a copy that shares its weights. Runs no model."""

import copy
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from toolkit.backends.local.adapters import adapter_layers
from toolkit.backends.local.hooks import ONE_PASS
from toolkit.backends.local.inside import blocks_of
from toolkit.backends.local.loading import same_memory
from toolkit.backends.local.network import Network
from toolkit.core.errors import NotComparableError

Piece: TypeAlias = nn.Module | Tensor
KINDS = {  # by the name and class of a piece; one that is none of these keeps its own name
    "norms": r"norm|^ln",
    "mlp": r"mlp|feed_?forward|ffn|moe|expert|router|^fc\d",
    "attention": r"attn|attention",
}
SETTINGS = ("scaling", "active_adapters", "merged_adapters")  # of an adapter's layer, beside its plain attributes


class Part(NamedTuple):
    """The modules and loose tensors at `paths`. `layer` is None outside the layers."""

    layer: int | None
    module: str
    paths: tuple[str, ...]


def working_copy(model: nn.Module, switched_off: Sequence[nn.Module]) -> nn.Module:
    """Modules of its own over the same weights and hooks, less the adapter layers that are off.

    One that is off but merged is taken out of a copy of its weights, where PEFT would write to the user's.
    """
    with ONE_PASS:
        memo = same_memory(model)
        for module in model.modules():
            loose = [value for value in vars(module).values() if isinstance(value, Tensor)]
            hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
            memo |= {id(shared): shared for shared in [*loose, *hooks]}
        own = copy.deepcopy(model, memo).eval()
        off = {memo[id(layer)] for layer in adapter_layers(model) if layer in switched_off or layer.disable_adapters}
    for parent in list(own.modules()):
        for name, layer in [(name, child) for name, child in parent.named_children() if child in off]:
            if getattr(layer, "merged", False):
                for weight in layer.parameters():
                    weight.data = weight.data.clone()
                layer.unmerge()
            setattr(parent, name, layer.get_base_layer() if hasattr(layer, "get_base_layer") else layer.original_module)
    return own


def widen(model: nn.Module) -> None:
    """Put a working copy's half-precision tensors in float32."""
    for tensor in [*model.parameters(), *model.buffers()]:
        if tensor.dtype in (torch.float16, torch.bfloat16):
            tensor.data = tensor.data.float()


def parts_of(base: Network, candidate: Network) -> dict[Part, bool]:
    """Every tensor of the two is in one part. With each part, whether it may differ between them."""
    _check_shapes(base.core, candidate.core)
    ends = [(side.core.get_input_embeddings(), side.core.get_output_embeddings()) for side in (base, candidate)]
    tied = all(getattr(head, "weight", None) is embeddings.weight for embeddings, head in ends)
    (embeddings, head), blocks = ends[0], blocks_of(base)
    found: dict[tuple[int | None, str], list[str]] = {}
    for layer, path, piece in _pieces(base.core, "", blocks, {blocks, embeddings, head}):
        kind = _kind(path.rpartition(".")[2], piece)
        if tied and (piece is head or piece is embeddings):
            kind = "embeddings and head"
        elif piece is head:
            kind = "head"
        elif piece is embeddings or (layer is None and isinstance(piece, nn.Embedding)):  # of positions too
            kind = "embeddings and head" if tied else "embeddings"
        found.setdefault((layer, kind), []).append(path)
    parts = {}
    for (layer, kind), paths in found.items():
        pieces = [(piece_at(base.core, path), piece_at(candidate.core, path)) for path in paths]
        differs = not all(_same(*pair) for pair in pieces)
        learnt = (
            one.state_dict() if isinstance(one, nn.Module) else isinstance(one, nn.Parameter) for one, _ in pieces
        )
        if differs or any(learnt):  # dropout, masks and rotary tables are listed only if they differ
            parts[Part(layer, kind, tuple(paths))] = differs
    return parts


def piece_at(core: nn.Module, path: str) -> Piece:
    owner, _, name = path.rpartition(".")
    try:
        return getattr(core.get_submodule(owner), name)
    except AttributeError:
        raise NotComparableError(f"the models have different shapes: only the base has {path}") from None


def put(core: nn.Module, path: str, piece: Piece) -> None:
    owner, _, name = path.rpartition(".")
    setattr(core.get_submodule(owner), name, piece)


def _pieces(
    module: nn.Module, prefix: str, blocks: nn.ModuleList, marks: set[nn.Module], layer: int | None = None
) -> Iterator[tuple[int | None, str, Piece]]:
    """The children of each layer, and outside the layers the largest modules that hold none of the `marks`."""
    loose = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    yield from ((layer, prefix + name, tensor) for name, tensor in loose)
    for name, child in module.named_children():
        if child is blocks:
            for number, block in enumerate(blocks):
                yield from _pieces(block, f"{prefix}{name}.{number}.", blocks, marks, number)
        elif child not in marks and marks.intersection(child.modules()):
            yield from _pieces(child, f"{prefix}{name}.", blocks, marks)
        else:
            yield layer, prefix + name, child


def _kind(name: str, piece: Piece) -> str:
    """Only the last word of a class tells, since the first may be a family such as Qwen3Moe."""
    said = " ".join([name, *re.findall(r"[A-Z]+[a-z]*$", type(piece).__name__)])
    return next((kind for kind, words in KINDS.items() if re.search(words, said, re.I)), name)


def _check_shapes(base: nn.Module, candidate: nn.Module) -> None:
    """A quantised weight may be packed into another shape, and an adapter's own may have any rank."""
    ours, theirs = (
        {
            name.replace(".base_layer.", "."): tuple(weight.shape)
            for name, weight in model.named_parameters()
            if type(weight) is nn.Parameter and weight.is_floating_point() and ".default" not in name
        }
        for model in (base, candidate)
    )
    for name in ours:
        if theirs.get(name, ours[name]) != ours[name]:
            raise NotComparableError(f"the models have different shapes: {name} is {ours[name]} and {theirs[name]}")


def _same(first: Piece, second: Piece) -> bool:
    """False where it cannot be told, as of weights that are packed or offloaded."""
    if type(first) is not type(second):
        return False
    if not isinstance(first, nn.Module):
        plain = type(first) in (Tensor, nn.Parameter) and not (first.is_meta or second.is_meta)
        return plain and first.dtype == second.dtype and torch.equal(first, second)
    ours, theirs = (side.state_dict(keep_vars=True) | dict(side.named_buffers()) for side in (first, second))
    return (
        _settings(first) == _settings(second)
        and ours.keys() == theirs.keys()
        and all(_same(ours[name], theirs[name]) for name in ours)
    )


def _settings(piece: nn.Module) -> list[object]:
    return [
        (
            type(module),
            {
                key: value
                for key, value in vars(module).items()
                if key[0] != "_" and isinstance(value, int | float | str)
            },
            [getattr(module, name, None) for name in SETTINGS],
        )
        for module in piece.modules()
    ]
