"""The states of recurrent and convolutional layers, as rows of tensors. Knows transformers' caches, and no model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache, PreTrainedConfig

State = list[Tensor]  # each tensor of a cache, with one row for each sequence


class StateCache(DynamicCache):
    """A cache of the states alone: keys and values pass through it, since our attention keeps them."""

    padding: Sequence[int] | None = None  # tokens at the end of each row of the pass under way

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config=config)

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: object, **kwargs: object
    ) -> tuple[Tensor, Tensor]:
        return key_states, value_states

    def update_conv_state(self, conv_states: Tensor, layer_idx: int, state_idx: int = 0, **kwargs: object) -> Tensor:
        """A convolution's state is its last inputs, so that of a padded row can be taken from before the padding."""
        inputs = super().update_conv_state(conv_states, layer_idx, state_idx, **kwargs)
        if self.padding is not None:
            state = self.layers[layer_idx].conv_states[state_idx]
            windows = pad(inputs, (state.shape[-1], 0)).unfold(-1, state.shape[-1], 1)
            state.copy_(windows[range(len(state)), :, [-1 - count for count in self.padding]])
        return inputs

    def state(self) -> State:
        return [holder[key] for holder, key in self._places]

    def load(self, state: State) -> None:
        """Replace all that an earlier pass left. The next one writes into these tensors."""
        for (holder, key), tensor in zip(self._places, state, strict=True):
            holder[key] = tensor

    def recurrent(self) -> State:
        """Those of its tensors that are no convolution's."""
        return [holder[key] for holder, key in self._named("recurrent")]

    @cached_property
    def _places(self) -> list[tuple[dict[Any, Any], object]]:
        """They are known after the first pass."""
        return self._named("")

    def _named(self, name: str) -> list[tuple[dict[Any, Any], object]]:
        places: list[tuple[dict[Any, Any], object]] = []
        for own in (layer.__dict__ for layer in self.layers):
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
