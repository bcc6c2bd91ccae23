"""A step of a convolution, and the delta rule, for a CPU. Knows tensors, and no model.

Every hybrid in transformers calls these by the same names, which stand for CUDA libraries. Its stand-ins for a CPU
copy each state several times a step, which is much of the cost of decoding; ours work in place.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

from toolkit.backends.local.attention import current
from toolkit.backends.local.hooks import ONE_PASS

SCAN = "torch_chunk_gated_delta_rule"
SCAN_CHUNK = 64  # tokens, to a multiple of which it pads each row
Swap = tuple[dict[str, Any], str, Callable[..., Any], Callable[..., Any]]  # a file's names, one of them, theirs, ours


def causal_conv1d_update(
    inputs: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None
) -> Tensor:
    """`inputs` and `state` are rows, channels, tokens."""
    window = torch.cat([state.mT, inputs.mT], dim=1)
    if state.stride(1) != 1:  # with channels innermost, every operation here runs over long vectors
        state.set_(state.mT.contiguous().mT)
    state.mT.copy_(window[:, 1:])
    output = (window[:, -weight.shape[1] :] * weight.T.contiguous()).sum(1, keepdim=True)
    output = output if bias is None else output + bias
    return (ACT2FN[activation](output) if activation else output).mT


def torch_recurrent_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor,
    use_qk_l2norm_in_kernel: bool = False,
    **_: object,
) -> tuple[Tensor, Tensor]:
    """The state is rows, heads, key width, value width; the others are rows, one token, heads and their widths."""
    both = torch.stack([query[:, 0], key[:, 0]], dim=2)
    if use_qk_l2norm_in_kernel:
        both = both * torch.rsqrt(both.square().sum(-1, keepdim=True) + 1e-6)
    query, key = both.repeat_interleave(value.shape[2] // both.shape[1], dim=1).split(1, dim=2)
    state = initial_state.mul_(g[:, 0, :, None, None].exp())
    state.addcmul_(key.mT, (value.transpose(1, 2) - key @ state) * beta[:, 0, :, None, None])
    return (query * query.shape[-1] ** -0.5 @ state).transpose(1, 2), state


def _unpadded(scan: Callable[..., Any], query: Tensor, *others: Tensor, **options: object) -> tuple[Tensor, Tensor]:
    """transformers' own scan, in as many chunks as it would take, each no longer than is needed."""
    length = query.shape[1]
    return scan(query, *others, **options | {"chunk_size": ceil(length / ceil(length / SCAN_CHUNK))})


def swaps(model: nn.Module, *, stepping: bool) -> list[Swap]:
    """For passes of one token, or of more, of a model in f32 on a CPU. A function that the user has patched stays."""
    if not all(weight.is_cpu and weight.dtype == torch.float32 for weight in model.parameters()):
        return []
    files = [vars(sys.modules.get(name, sys)) for name in {type(module).__module__ for module in model.modules()}]
    steps = {ours.__name__: ours for ours in (causal_conv1d_update, torch_recurrent_gated_delta_rule)}
    with ONE_PASS:
        return [
            (names, name, names[name], _in_our_pass(steps.get(name) or partial(_unpadded, names[name]), names[name]))
            for names in files
            for name in (steps if stepping else [SCAN])
            if getattr(names.get(name), "__globals__", {}).get("__name__", "").startswith("transformers.")
        ]


@contextmanager
def swapped(found: Sequence[Swap]) -> Iterator[None]:
    """For one pass."""
    with ONE_PASS:
        try:
            for names, name, _, ours in found:
                names[name] = ours
            yield
        finally:
            for names, name, theirs, _ in found:
                names[name] = theirs


def _in_our_pass(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    """Another thread may be running a model of the same family."""
    return lambda *arguments, **keywords: (ours if current.get(None) else theirs)(*arguments, **keywords)
