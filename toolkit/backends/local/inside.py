"""Reading a model's weights and hidden states without changing it. Knows nothing of what they are compared with."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from toolkit.backends.local.adapters import adapter_layers
from toolkit.backends.local.network import Network
from toolkit.backends.local.tree import Ids
from toolkit.core.errors import InputError

if TYPE_CHECKING:
    from peft.tuners.tuners_utils import BaseTunerLayer


def tensors(model: nn.Module, switched_off: Sequence[nn.Module]) -> dict[str, Callable[[], Tensor]]:
    """A way to get each weight, by its name in the plain model. An adapter is merged into a copy of that one layer."""
    adapted = set(adapter_layers(model))

    def walk(module: nn.Module, prefix: str) -> Iterator[tuple[str, Callable[[], Tensor]]]:
        if module in adapted:
            active = not module.disable_adapters and module not in switched_off
            if hasattr(module, "get_base_layer"):
                for name, _ in (base := module.get_base_layer()).named_parameters():
                    yield prefix + name, partial(_merged, module, name) if active else partial(_held, base, name)
            elif active and hasattr(module, "token_adapter"):
                yield from walk(module.token_adapter, prefix)
            else:
                copies = getattr(module, "modules_to_save", {})
                trained = [copies[name] for name in module.active_adapters if active and name in copies]
                yield from walk(trained[0] if trained else module.original_module, prefix)
            return
        yield from ((prefix + name, partial(_held, module, name)) for name, _ in module.named_parameters(recurse=False))
        for name, child in module.named_children():
            yield from walk(child, f"{prefix}{name}.")

    found = dict(walk(model.get_base_model() if hasattr(model, "get_base_model") else model, ""))
    return found | dict(walk(getattr(model, "prompt_encoder", nn.Module()), "prompt_encoder."))


def _held(module: nn.Module, name: str) -> Tensor:
    """One weight, fetched if it is offloaded."""
    weight = module.get_parameter(name)
    if type(weight) is not nn.Parameter:
        raise InputError("quantised weights cannot be compared number by number")
    with align_module_device(module):
        return module.get_parameter(name).detach()


def _merged(layer: BaseTunerLayer, name: str) -> Tensor:
    if any(type(weight) is not nn.Parameter or weight.is_meta for weight in layer.parameters()):
        raise InputError("an adapter cannot be merged into weights that are offloaded or quantised")
    if not layer.merged:
        layer = copy.deepcopy(layer).float()  # half precision would round a small update away
        layer.merge()
    return layer.get_base_layer().get_parameter(name).detach()


def blocks_of(network: Network) -> nn.ModuleList:
    depth = network.config.num_hidden_layers
    stacks = (m for m in network.core.get_decoder().modules() if isinstance(m, nn.ModuleList) and len(m) == depth)
    if (blocks := next(stacks, None)) is None:
        raise InputError(f"{type(network.core).__name__} has no list of {depth} layers to read")
    return blocks


def hidden_states(network: Network, sequences: Sequence[Ids]) -> list[Tensor]:
    """The embeddings, then each block's output, as tokens by width on the CPU, the sequences one after another.

    Each sequence's first token is left out: models park huge activations there, which would swamp all the others.
    """
    blocks = blocks_of(network)
    # Padding on the right needs no mask, since no token sees what follows it.
    batch = pad_sequence([torch.as_tensor(ids, dtype=torch.long) for ids in sequences], batch_first=True)
    kept = torch.arange(batch.shape[1]) < torch.tensor([len(ids) for ids in sequences])[:, None]
    kept[:, 0] = False
    states: dict[int, Tensor] = {}

    def keep(place: int, _: nn.Module, __: object, output: Tensor | tuple[Tensor, ...]) -> None:
        state = output if isinstance(output, Tensor) else output[0]
        states[place] = state[:, -batch.shape[1] :].cpu()[kept]  # prompt tuning puts tokens in front

    with ExitStack() as hooks, network.borrowed():
        for place, module in enumerate([network.core.get_input_embeddings(), *blocks]):
            hooks.enter_context(module.register_forward_hook(partial(keep, place)))
        trimmed = {"logits_to_keep": 1} if network.trims_logits else {}
        network.model(input_ids=batch.to(network.device), use_cache=False, **trimmed)
    if not all(state.isfinite().all() for state in states.values()):
        raise FloatingPointError
    return [states[place] for place in sorted(states)]
