"""What comparing two local models needs beyond the verbs. Knows one model at a time, and nothing of the comparison."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from safetensors import safe_open

from toolkit.backends.adapter_files import resolve_adapter
from toolkit.backends.local.backend import LocalBackend
from toolkit.backends.local.sources import Source
from toolkit.backends.local.text import Codec
from toolkit.backends.local.tree import Ids
from toolkit.backends.local.weights import Stored
from toolkit.core.records import Json

if TYPE_CHECKING:
    from torch import Tensor


class Probe:
    """A view into a backend. Only `tensors` and `hidden_states` load the weights."""

    def __init__(self, backend: LocalBackend) -> None:
        self._backend = backend

    @property
    def codec(self) -> Codec:
        return self._backend.codec

    def describe(self) -> Json:
        config, tokenizer, template = self._backend.weights.config(), self.codec.tokenizer, self.codec.template
        special = {name: getattr(tokenizer, name) for name in ("bos_token", "eos_token")}
        return {
            "architecture": config.model_type,
            "parameters": self._backend.weights.parameters(),
            "context_limit": self._backend.context_limit,
            "vocabulary": self.codec.signature,
            "special_tokens": special | {"opening": self.codec.raw("").tolist()},
            "template": template and template.source,
        }

    def with_adapter(self, adapter: str) -> LocalBackend:
        """Another backend on the same weights and settings, with this adapter in place of any other."""
        tuned = copy.copy(self._backend)
        tuned.close()
        tuned.adapter = None
        folder = resolve_adapter(adapter, tuned.weights.name, lambda: tuned)
        tuned.name, tuned.adapter = f"{tuned.weights.name} + {adapter}", Source.find(folder, "adapter_config.json")
        return tuned

    def can_hold(self, others: Sequence[tuple[Probe, int]]) -> bool:
        """Whether this one's device has room to run all these models, given with their numbers of parameters."""
        import torch

        from toolkit.backends.local.engine import CHUNK
        from toolkit.backends.local.memory import free_memory

        sizes = dict(probe._backend.weights.footprint(count) for probe, count in others)
        logits = len(others) * 3 * CHUNK * self.codec.size * 4
        return sum(sizes.values()) + logits < free_memory(torch.device(self._backend.weights.device)) / 2

    def tensors(self) -> dict[str, Callable[[], Tensor]]:
        from toolkit.backends.local.inside import tensors

        self._backend.identity()
        weights = self._backend.weights
        used = tensors(self._backend.module, weights.foreign_layers())
        files = weights.source.tensor_files() if isinstance(weights, Stored) else {}
        unused = [name for name in self._backend.unused_tensors() if name in files]  # they too tell checkpoints apart
        return used | {name: partial(safe_open(files[name], "pt").get_tensor, name) for name in unused}

    def hidden_states(self, sequences: Sequence[Ids]) -> list[Tensor]:
        from toolkit.backends.local.inside import hidden_states

        self._backend.identity()
        with self._backend.engine() as engine:
            return hidden_states(engine.network, sequences)


class Retemplated(LocalBackend):
    """A backend's model under another chat template, given as `chat_template` and the special tokens that it names."""

    def __init__(self, plain: LocalBackend, template: Mapping[str, str]) -> None:
        self.name, self.cache_folder = plain.name, plain.cache_folder
        self._lender, self._template, self.chat_template = plain, dict(template), "off"
        self.weights, self.options, self.adapter = plain.weights, plain.options, plain.adapter
        self.engine, self.too_long, self.end_tokens = plain.engine, plain.too_long, plain.end_tokens  # type: ignore[method-assign]

    def identity(self) -> Json:
        return self._lender.identity() | {"chat_template": self._template}

    def undescribed(self) -> list[str]:
        return self._lender.undescribed()

    @property
    def context_limit(self) -> int | None:  # type: ignore[override]
        return self._lender.context_limit

    @cached_property
    def codec(self) -> Codec:
        return Codec(self._lender.codec.tokenizer, "off", self.options, self._template)
