"""The states of recurrent and convolutional layers, as rows of tensors. Knows transformers' caches, and no model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedConfig

State = list[Tensor]  # each tensor of a cache, with one row for each sequence


class StateCache(DynamicCache):
    """A cache of the states alone: keys and values pass through it, since our attention keeps them."""

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config=config)

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: object, **kwargs: object
    ) -> tuple[Tensor, Tensor]:
        return key_states, value_states

    def state(self, name: str = "") -> State:
        """What the layers hold now, under attributes whose names start so."""
        return [holder[key] for holder, key in self._places(name)]

    def load(self, state: State) -> None:
        """Replace all that an earlier pass left. The next one writes into these tensors."""
        for (holder, key), tensor in zip(self._places(), state, strict=True):
            holder[key] = tensor

    def _places(self, name: str = "") -> list[tuple[dict[Any, Any], object]]:
        places: list[tuple[dict[Any, Any], object]] = []
        for own in map(vars, self.layers):
            for attribute, value in own.items():
                if attribute.startswith(name):
                    places += [(value, key) for key in value] if isinstance(value, dict) else [(own, attribute)]
        return [(holder, key) for holder, key in places if isinstance(holder[key], Tensor) and holder[key].ndim]


def joined(states: Sequence[State]) -> State:
    """A copy of their rows, one after another."""
    return [torch.cat(parts) for parts in zip(*states, strict=True)]


def row_of(state: State, row: int) -> State:
    """A copy, which does not keep the other rows in memory."""
    return [tensor[row : row + 1].clone() for tensor in state]
