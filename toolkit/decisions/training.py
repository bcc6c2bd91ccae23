"""LoRA on the loss of a readout, in torch. Knows token ids and modules, and nothing of questions or files."""

import copy
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from peft import LoraConfig, get_peft_model
from torch import Tensor
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from toolkit.backends.adapter_files import MODULES
from toolkit.backends.local.engine import Query
from toolkit.backends.local.network import Network
from toolkit.backends.local.tree import Ids, Tree
from toolkit.core.errors import BackendError, InputError
from toolkit.core.stopping import check_stop

PASS = 2048  # tokens in one packed pass; it bounds the activations kept for the gradient
FUSED = ("c_attn", "qkv_proj", "query_key_value", "Wqkv", "in_proj")
SPELLINGS = {
    "query": ("q_proj", *FUSED),
    "key": ("k_proj", *FUSED),
    "value": ("v_proj", *FUSED),
    "output": ("o_proj", "out_proj", "attn.c_proj", "dense"),
    "gate": ("gate_proj", "gate_up_proj"),
    "up": ("up_proj", "gate_up_proj", "c_fc", "fc1", "dense_h_to_4h"),
    "down": ("down_proj", "mlp.c_proj", "fc2", "dense_4h_to_h"),
}


class Row(NamedTuple):
    """One question, in one order. `scores` turns the log-probabilities that its `queries` read into one an option."""

    queries: Sequence[Query]
    scores: Callable[[list[Tensor]], Tensor]
    right: int

    @property
    def length(self) -> int:
        return max(len(query.ids) for query in self.queries)


def letters_row(prompt: Ids, letters: Sequence[Sequence[int]], right: int) -> Row:
    """`letters` are the tokens that spell each one offered."""
    targets, sizes = np.concatenate(letters), [len(tokens) for tokens in letters]
    query = Query(0, prompt, np.full(len(targets), len(prompt) - 1), targets)
    return Row([query], lambda read: torch.stack([own.logsumexp(0) for own in read[0].split(sizes)]), right)


def name_query(ids: Sequence[int], scored: int) -> Query:
    """Reads the last tokens of a text."""
    whole = np.array(ids, np.int32)
    return Query(0, whole[:-1], np.arange(len(ids) - scored - 1, len(ids) - 1), whole[-scored:])


def names_row(given: Sequence[Query], blank: Sequence[Query], spreads: Sequence[float]) -> Row:
    """A query for each name after the text, and one after the blank. The first name is the right one."""

    def scores(read: list[Tensor]) -> Tensor:
        after_text, after_blank = torch.stack([own.sum() for own in read]).chunk(2)
        return (after_text - after_blank) / after_text.new_tensor(spreads)

    return Row([*given, *blank], scores, 0)


class Trainer:
    """Trains a copy that shares the model's weights, so the model itself is never changed."""

    def __init__(
        self,
        model: PreTrainedModel,
        targets: Sequence[str],
        layers: Sequence[int] | None,
        rank: int,
        alpha: float,
        seed: int,
    ) -> None:
        base = _bare_copy(model)
        self.slots = _slots(base, targets, layers)
        self.transposed = any(isinstance(base.get_submodule(name), Conv1D) for name in self.slots.values())
        self._trims = "logits_to_keep" in inspect.signature(base.forward).parameters
        self._device, self._dtype = base.device, base.dtype
        window = getattr(base.config.get_text_config(), "sliding_window", None)  # our mask would replace it
        self._packable = min(Network(base).packing().length, window or np.inf)
        config = LoraConfig(
            r=rank, lora_alpha=alpha, target_modules=list(self.slots.values()), fan_in_fan_out=self.transposed
        )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self._network = get_peft_model(base, config).eval()  # no dropout, so a step depends on its rows alone
        self.weights: dict[str, Tensor] = {
            name.removeprefix("base_model.model.").replace(".default.", "."): tensor
            for name, tensor in self._network.named_parameters()
            if tensor.requires_grad
        }
        self._optimizer = torch.optim.AdamW(self.weights.values())

    def step(self, batches: Sequence[Sequence[Row]], learning_rate: float) -> float:
        """One update on the mean loss of all the rows, which it returns."""
        count, total = sum(map(len, batches)), 0.0
        self._optimizer.zero_grad()
        for rows in (part for batch in batches for part in self._passes(batch)):
            check_stop()
            with torch.enable_grad():
                loss = self.losses(rows).sum() / count
                loss.backward()
            total += loss.item()
        if not (np.isfinite(total) and torch.nn.utils.clip_grad_norm_(self.weights.values(), 1.0).isfinite()):
            raise BackendError("the loss is not finite; try a lower learning rate or a wider dtype (precision='f32')")
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        return total

    def losses(self, rows: Sequence[Row]) -> Tensor:
        """-ln p(right option) among the offered ones, in one pass that runs each shared prefix once, if it can."""
        queries = [query for row in rows for query in row.queries]
        packs = max(row.length for row in rows) <= self._packable
        read = iter(self._read(queries) if packs else [self._read([query])[0] for query in queries])
        return -torch.stack([row.scores([*islice(read, len(row.queries))]).log_softmax(0)[row.right] for row in rows])

    def _read(self, queries: Sequence[Query]) -> Sequence[Tensor]:
        tree = Tree([query.ids for query in queries])
        wanted, places = np.unique(np.concatenate(tree.nodes_at([q.positions for q in queries])), return_inverse=True)
        ends, targets = self._tensor(wanted), self._tensor(np.concatenate([query.targets for query in queries]))
        inputs: dict[str, Tensor] = {"logits_to_keep": ends} if self._trims else {}
        if len(tree.branches) > 1:
            nodes = np.arange(len(tree))
            hidden = torch.as_tensor(~tree.visible(nodes, nodes), device=self._device)[None, None]
            inputs["attention_mask"] = hidden.to(self._dtype) * torch.finfo(self._dtype).min
            inputs["position_ids"] = self._tensor(tree.depths)[None]
        logits = self._network(input_ids=self._tensor(tree.tokens)[None], use_cache=False, **inputs).logits[0]
        logprobs = (logits if self._trims else logits[ends]).float().log_softmax(-1)
        return logprobs[self._tensor(places), targets].split([len(query.targets) for query in queries])

    def state(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Copies of the adapter's tensors and of the optimizer's."""
        moments = {
            f"{name}/{key}": value.detach().to("cpu", copy=True)
            for name, tensor in self.weights.items()
            for key, value in self._optimizer.state.get(tensor, {}).items()
        }
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in self.weights.items()}, moments

    def restore(self, weights: Mapping[str, Tensor], moments: Mapping[str, Tensor]) -> None:
        if {n: t.shape for n, t in weights.items()} != {n: t.shape for n, t in self.weights.items()}:
            raise InputError("the adapter to resume from has another rank, or other targets or layers, than this run")
        for name, tensor in self.weights.items():
            tensor.data.copy_(weights[name])
        places, state = list(self.weights), self._optimizer.state_dict()
        for key, value in moments.items():
            name, _, moment = key.partition("/")
            state["state"].setdefault(places.index(name), {})[moment] = value
        self._optimizer.load_state_dict(state)

    def _passes(self, rows: Sequence[Row]) -> list[Sequence[Row]]:
        tree = Tree([query.ids for row in rows for query in row.queries])
        if len(rows) == 1 or (tree.height <= self._packable and len(tree) <= max(PASS, 1.5 * tree.height)):
            return [rows]
        return self._passes(rows[: len(rows) // 2]) + self._passes(rows[len(rows) // 2 :])

    def _tensor(self, values: ArrayLike) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self._device)


def _bare_copy(model: PreTrainedModel) -> PreTrainedModel:
    """New modules over the same memory, without the layers that wrapping the model in PEFT left in it."""
    base = copy.deepcopy(model, {id(tensor): copy.copy(tensor) for tensor in [*model.parameters(), *model.buffers()]})
    for name, module in list(base.named_modules()):
        if hasattr(module, "get_base_layer"):
            base.set_submodule(name, module.get_base_layer())
    vars(base).pop("peft_config", None)
    return base


def _slots(model: PreTrainedModel, targets: Sequence[str], layers: Sequence[int] | None) -> dict[str, str]:
    """The module for each `layers.N.target`. Where one matrix holds query, key and value, the first stands for it."""
    depth = model.config.get_text_config().num_hidden_layers
    if layers is not None and max(layers) >= depth:
        raise InputError(f"layer {max(layers)} is not in this model, whose layers are 0 to {depth - 1}")
    linears = {
        name: int(number[1])
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and "vision" not in name
        if (number := re.search(r"\.(\d+)\.", name)) and (layers is None or int(number[1]) in layers)
    }
    slots: dict[str, str] = {}
    for target in targets:
        spelled = ([name for name in linears if name.endswith(f".{end}")] for end in SPELLINGS[target])
        if not (names := next(filter(None, spelled), None)):
            raise InputError(f"this model has no {target} projection (such as {MODULES[target]}); choose other targets")
        slots |= {f"layers.{linears[name]}.{target}": name for name in names if name not in slots.values()}
    return slots
