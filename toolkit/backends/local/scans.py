"""Mamba-2's scan, which many hybrids have, fitted to short rows. Knows its mixer's attributes, and no model."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from toolkit.backends.local.hooks import ONE_PASS


def mixers(model: nn.Module) -> list[nn.Module]:
    with ONE_PASS:
        return [module for module in model.modules() if {"chunk_size", "time_step_limit"} <= vars(module).keys()]


@contextmanager
def fitted(layers: Sequence[nn.Module], size: int, *, stepping: bool) -> Iterator[None]:
    """For one pass over prompts.

    The scan pads each row to its chunk of 128 or 256 tokens, and gives the same numbers with a smaller `size`. It also
    limits the time step, which transformers leaves out when it is `stepping` by one token.
    """
    with ONE_PASS, ExitStack() as stack:
        for layer in layers:
            stack.callback(setattr, layer, "chunk_size", layer.chunk_size)
            layer.chunk_size = min(layer.chunk_size, size)
            if stepping and tuple(layer.time_step_limit) != (0, math.inf):
                stack.enter_context(layer.in_proj.register_forward_hook(partial(_limited, layer)))
        yield


def _limited(layer: nn.Module, _: nn.Module, __: object, projected: Tensor) -> Tensor:
    """The last columns, plus a bias, become the time steps by a softplus."""
    limits = torch.tensor(layer.time_step_limit, device=projected.device)
    low, high = (limits + (-torch.expm1(-limits)).log())[:, None] - layer.dt_bias
    steps = projected[..., -len(low) :]
    steps.copy_(steps.clamp(low, high))
    return projected
