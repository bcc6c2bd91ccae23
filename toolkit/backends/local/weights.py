"""The two ways to hold a local model, stored or already in memory, behind one interface. Knows nothing of the verbs."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary, finalize

from toolkit.backends.local import loading
from toolkit.backends.local.adapters import adapter_layers
from toolkit.backends.local.configs import DTYPES, check_causal, own_precision
from toolkit.backends.local.once import once
from toolkit.backends.local.sources import Source
from toolkit.core.errors import BackendError, InputError
from toolkit.core.records import Json, digest

if TYPE_CHECKING:
    from torch import nn
    from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

_in_use: WeakValueDictionary[str, PreTrainedModel] = WeakValueDictionary()


class Stored:
    """A folder or hub repository, loaded only when a result is not in the cache."""

    wrapped = False

    def __init__(
        self,
        name: str,
        revision: str | None,
        device: str | None,
        device_map: loading.DeviceMap | None,
        precision: str | None,
        trust: bool,
    ) -> None:
        if device_map is not None and device not in (None, "auto"):
            raise InputError("give device or device_map, not both")
        self.name, self.trust, self.device_map = name, trust, device_map
        self.source = Source.find(name, "config.json", revision)
        self.device = loading.choose_device(device) if device_map is None else loading.main_device(device_map)
        self.precision = precision or ("f32" if self.device == "cpu" else own_precision(self.config(), self.device))

    def identity(self) -> Json:
        return self.source.identity()

    def config(self) -> PreTrainedConfig:
        return loading.load_config(self.source, self.trust)

    def generation_config(self) -> GenerationConfig:
        from transformers import GenerationConfig

        try:
            return GenerationConfig.from_pretrained(self.source.location, revision=self.source.commit)
        except OSError:  # the file is optional
            return GenerationConfig.from_model_config(self.config())

    def tokenizer(self) -> PreTrainedTokenizerBase:
        return loading.load_tokenizer(self.source, self.trust)

    def model(self) -> PreTrainedModel:
        """Backends on the same weights, such as a base and its adapters, hold one copy between them."""
        from toolkit.backends.local.hooks import accept_hooks

        identity = self.identity()
        key = digest(identity, self.device, self.precision, self.trust, self.device_map)
        if (loaded := _in_use.get(key)) is None or self.undescribed(loaded):
            loaded = loading.load_model(self.source, self.device, self.precision, self.trust, self.device_map)
            if self.identity() != identity:
                raise BackendError(f"the files of {self.name} changed while they were being loaded; run it again")
            accept_hooks(loaded)
            _in_use[key] = loaded
            return loaded
        model = loading.twin(loaded)
        finalize(model, id, loaded)  # keeps the first one findable for as long as its weights are in use
        return model

    def parameters(self) -> int:
        return loading.weightless(self.config(), self.trust).num_parameters()

    def footprint(self, parameters: int) -> tuple[Hashable, int]:
        """Which copy of which weights this is, and the bytes that loading it takes."""
        return (self.source, self.precision), parameters * (4 if self.precision == "f32" else 2)

    def foreign_layers(self) -> list[nn.Module]:
        return []

    def undescribed(self, loaded: nn.Module | None) -> list[str]:
        """What decides the results and is not in the identity."""
        if loaded is None:
            return []
        from toolkit.backends.local.hooks import foreign_hooks

        return [f"a hook on {name or 'the model'}" for name in foreign_hooks(loaded)]


class InMemory:
    """The user's own model object. It is never moved, converted or otherwise changed."""

    device_map = None

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase | None,
        device: str | None,
        precision: str | None,
    ) -> None:
        if hasattr(getattr(model, "config", None), "get_text_config"):
            check_causal(model.config, model.config.name_or_path or type(model).__name__)
        if not hasattr(model, "get_input_embeddings") or not hasattr(model, "generate"):
            raise InputError(
                f"a model is a hub id, a folder or a transformers language model, not {type(model).__name__}"
            )
        if tokenizer is None:
            raise InputError("a model in memory needs its tokenizer: pass tokenizer=")
        self.module, self._tokenizer = model, tokenizer
        self.name = model.config.name_or_path or type(model).__name__
        if precision not in (None, self.precision) or not self.device.startswith(str(device or "").replace("auto", "")):
            raise InputError(f"this model is in {self.precision} on {self.device}; convert it yourself with .to()")
        if self.foreign_layers():
            warnings.warn(
                f"{self.name} was wrapped by PEFT, and runs here without the adapter; pass the PeftModel to use it",
                stacklevel=4,
            )

    @property
    def device(self) -> str:
        from toolkit.backends.local.network import input_device

        return str(input_device(self.module))

    @property
    def precision(self) -> str:
        dtype = str(self.module.dtype).removeprefix("torch.")
        return {long: short for short, long in DTYPES.items()}.get(dtype, dtype)

    @property
    def wrapped(self) -> bool:
        """Whether the object brings an adapter of its own."""
        return hasattr(self.module, "get_base_model") or getattr(self.module, "_hf_peft_config_loaded", False)

    def identity(self) -> Json:
        from toolkit.backends.local.state import State, weights_fingerprint

        switches = [
            (layer.disable_adapters, layer.active_adapters, getattr(layer, "scaling", None))
            for layer in adapter_layers(self.module)
        ]
        ends = getattr(self.module.generation_config, "eos_token_id", None)
        state = [switches, bool(self.foreign_layers()), ends, self.module.config._attn_implementation]
        return {
            "fingerprint": digest(once(weights_fingerprint, self.module), state),
            "attributes": once(State, self.module).attributes,
        }

    def undescribed(self, loaded: nn.Module | None) -> list[str]:
        from toolkit.backends.local.state import State

        copied = State(loaded).undescribed if loaded is not None and loaded is not self.module else []
        return once(State, self.module).undescribed or copied  # an adapter is on a copy, with the hooks of its day

    def config(self) -> PreTrainedConfig:
        return self.module.config

    def generation_config(self) -> GenerationConfig:
        return self.module.generation_config

    def tokenizer(self) -> PreTrainedTokenizerBase:
        return self._tokenizer

    def model(self) -> PreTrainedModel:
        return self.module

    def parameters(self) -> int:
        return self.module.num_parameters()

    def footprint(self, parameters: int) -> tuple[Hashable, int]:
        return None, 0

    def foreign_layers(self) -> list[nn.Module]:
        """Wrapping a model in PEFT alters it in place. Those layers are the wrapper's, and are off for the base."""
        if self.wrapped:
            return []
        return [layer for layer in adapter_layers(self.module) if not layer.disable_adapters]
