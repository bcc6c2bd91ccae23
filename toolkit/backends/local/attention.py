"""Attention over packed tokens, and the keys and values it keeps. Knows tensors and trees, and nothing of models.

transformers hands each layer's queries, keys and values to `attend`, which passes them to the step under way:
a `Prefill` (a chunk of tree nodes) or a `Batch` (the next token of every row being decoded).
"""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from toolkit.backends.local.products import product
from toolkit.backends.local.tree import Ids, Tree

NAME = "evalbook"
GROWTH = 128  # tokens by which the rows' buffers grow, so that most steps copy nothing
SINK_BLOCK = 128  # queries whose scores are held at once, since no fused kernel takes sinks
KNOWN = {"position_ids", "cache_position", "s_aux"}  # the tensors that a model may hand to its attention


class UnpackableError(Exception):
    """The model's attention does something that packing would lose."""


@dataclass(frozen=True)
class Form:
    """How one layer attends."""

    scale: float
    window: int | None
    softcap: float | None
    sinks: Tensor | None  # by key head and query head of it: a logit that takes weight and gives no value

    def weights(self, scores: Tensor, mask: Tensor, sinks: Tensor | None) -> Tensor:
        """`scores` are taken in f32: large keys lose their small differences in half precision, or overflow it."""
        scaled = scores.mul_(self.scale)
        if self.softcap:
            scaled = torch.tanh(scaled / self.softcap) * self.softcap
        scaled += mask
        if sinks is None:
            return scaled.softmax(-1).to(mask.dtype)
        widened = torch.cat([scaled, sinks[..., None].expand(*scaled.shape[:-1], 1)], dim=-1)
        return widened.softmax(-1)[..., :-1].to(mask.dtype)


@dataclass
class Call:
    """One forward pass: its step, and the form of each layer met so far."""

    step: "Prefill | Batch"
    softcaps: bool
    forms: list[Form]


current: ContextVar[Call] = ContextVar("call")


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    *args: object,
    **extras: Any,
) -> tuple[Tensor, None]:
    tensors = {name for name, extra in extras.items() if isinstance(extra, Tensor)} - KNOWN
    if args or tensors or attention_mask is not None or not extras.get("is_causal", getattr(module, "is_causal", True)):
        raise UnpackableError
    call = current.get()
    softcap = extras.get("softcap") if call.softcaps else None
    (rows, heads, length, _), groups = query.shape, key.shape[1]
    sinks = extras["s_aux"].float().view(groups, -1) if extras.get("s_aux") is not None else None
    form = Form(extras.get("scaling") or query.shape[-1] ** -0.5, extras.get("sliding_window"), softcap, sinks)
    call.forms.append(form)
    query, key, value = (part.transpose(0, 1).flatten(1, 2) for part in (query, key, value))  # the rows end to end
    grouped = query.unflatten(0, (groups, -1))  # key heads, query heads of each, tokens, width
    output = call.step.attend(len(call.forms) - 1, form, grouped, key, value)
    return output.flatten(0, 1).transpose(0, 1).contiguous().view(rows, length, heads, -1), None


AttentionInterface.register(NAME, attend)


def additive(visible: Tensor | NDArray[np.bool_], like: Tensor) -> Tensor:
    return torch.where(torch.as_tensor(visible, device=like.device), 0.0, -torch.inf).to(like.dtype)


class Prefill:
    """A depth-first walk over a tree. It holds the keys and values of the chunk at hand and of its ancestors only."""

    def __init__(self, tree: Tree, chunk: int) -> None:
        self.tree = tree
        self.capacity = min(len(tree), tree.height + chunk)
        self.nodes: Ids = np.empty(0, np.int32)  # which node each slot holds
        self.layers: list[tuple[Tensor, Tensor]] = []  # keys and values: heads, slots, width

    def advance(self, start: int, stop: int) -> None:
        """Make room for the nodes `start` to `stop` by dropping all that is no ancestor of theirs."""
        kept = np.flatnonzero(self.tree.ends[self.nodes] > start)
        moved = torch.as_tensor(kept[kept != np.arange(len(kept))])
        if len(moved):
            for buffer in (buffer for layer in self.layers for buffer in layer):
                buffer[:, len(kept) - len(moved) : len(kept)] = buffer[:, moved]
        self.nodes = np.concatenate([self.nodes[kept], np.arange(start, stop, dtype=np.int32)])
        self._held = len(kept)
        self.select(slice(len(kept), len(self.nodes)))

    def select(self, slots: slice | Ids) -> None:
        """Say which of the chunk's nodes the next pass computes, in their order."""
        self._selected = slots
        self._blocks: dict[tuple[int | None, torch.device], list[tuple[slice, slice | Tensor, Tensor]]] = {}

    @property
    def bytes_per_token(self) -> int:
        return sum(buffer[:, 0].nbytes for layer in self.layers for buffer in layer)

    def slots(self, node: int) -> Tensor:
        """Where the path to a node of the chunk at hand is held, root first."""
        return torch.as_tensor(np.flatnonzero(self.tree.visible(np.array([node]), self.nodes)[0]))

    def attend(self, layer: int, form: Form, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if layer == len(self.layers):
            self.layers.append((self._buffer(key), self._buffer(value)))
        keys, values = self.layers[layer]
        keys[:, self._selected] = key
        values[:, self._selected] = value
        if (form.window, query.device) not in self._blocks:
            self._blocks[form.window, query.device] = self._plan(form, query)
        outputs = []
        for rows, slots, mask in self._blocks[form.window, query.device]:
            q = query[:, :, rows]
            k, v = (buffer[:, slots][:, None].expand(-1, q.shape[1], -1, -1) for buffer in (keys, values))
            if form.sinks is not None:
                scores = (q.flatten(1, 2).float() @ k[:, 0].float().mT).unflatten(1, q.shape[1:3])
                weights = form.weights(scores, mask, form.sinks[..., None])
                outputs.append((weights.flatten(1, 2) @ v[:, 0]).unflatten(1, q.shape[1:3]))
            elif form.softcap:
                outputs.append(form.weights(q.float() @ k.float().mT, mask, None) @ v)
            else:
                outputs.append(scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=form.scale))
        return torch.cat(outputs, dim=2)

    def _buffer(self, like: Tensor) -> Tensor:
        return like.new_zeros(like.shape[0], self.capacity, like.shape[2])

    def _plan(self, form: Form, like: Tensor) -> list[tuple[slice, slice | Tensor, Tensor]]:
        """Blocks of queries, each with only the keys it can see: among short branches that is a small part of them."""
        chunk, window = self.nodes[self._selected], form.window
        size = SINK_BLOCK if form.sinks is not None else max(96, self._held) if like.is_cpu else len(chunk)
        blocks = []
        for start in range(0, len(chunk), size):
            queries = chunk[start : start + size]
            visible = self.tree.visible(queries, self.nodes)
            if window:
                visible &= self.tree.depths[self.nodes] > self.tree.depths[queries, None] - window
            seen = np.flatnonzero(visible.any(0))
            first, last = int(seen[0]), int(seen[-1]) + 1
            if len(seen) > 0.8 * (last - first):  # a view costs less than gathering nearly all of it
                blocks.append((slice(start, start + size), slice(first, last), additive(visible[:, first:last], like)))
            else:
                slots = torch.as_tensor(seen, device=like.device)
                blocks.append((slice(start, start + size), slots, additive(visible[:, seen], like)))
        return blocks


class Batch:
    """Rows being decoded. Their common prefix is read where the prefill left it; each row holds only the rest."""

    def __init__(self, prefill: Prefill, common: int, capacity: int, longest: int) -> None:
        self.prefill, self.common, self.capacity = prefill, common, capacity
        self.longest = longest  # the most tokens that a row may come to hold
        self.lengths: list[int] = []  # tokens that each row holds
        self.layers: list[list[Tensor]] = []  # keys and values: rows, heads, slots, width; keys lie transposed

    def join(self, node: int) -> None:
        """Add a row whose prompt ends at this node of the prefill's chunk."""
        slots = self.prefill.slots(node)[self.common :]
        self._reserve(len(slots) + 1)
        placed = {device: slots.to(device) for device in {keys.device for keys, _ in self.prefill.layers}}
        for sources, buffers in zip(self.prefill.layers, self.layers, strict=True):
            for source, buffer in zip(sources, buffers, strict=True):
                buffer[len(self.lengths), :, : len(slots)] = source[:, placed[source.device]]
        self.lengths.append(len(slots))

    def leave(self, row: int) -> None:
        """Remove a row. The last row takes its place."""
        length = self.lengths.pop()
        if row < len(self.lengths):
            self.lengths[row] = length
            for buffer in (buffer for layer in self.layers for buffer in layer):
                buffer[row, :, :length] = buffer[len(self.lengths), :, :length]

    def advance(self) -> list[int]:
        """Make room for one more token in every row, and give those tokens' positions."""
        self._reserve(max(self.lengths) + 1)
        self._plans: dict[tuple[int | None, torch.device], tuple[Tensor, Tensor, int, Tensor]] = {}
        self.lengths = [length + 1 for length in self.lengths]
        return [self.common + length - 1 for length in self.lengths]

    def attend(self, layer: int, form: Form, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if (form.window, query.device) not in self._plans:
            self._plans[form.window, query.device] = self._plan(form.window, query)
        rows, newest, unseen, mask = self._plans[form.window, query.device]
        keys, values = (buffer[: len(self.lengths)] for buffer in self.layers[layer])
        keys[rows, :, newest] = key.transpose(0, 1)
        values[rows, :, newest] = value.transpose(0, 1)
        seen = slice(max(0, unseen - self.common), max(self.lengths))
        q = query.permute(2, 0, 1, 3).contiguous().float()
        scores = product(q, keys.mT, columns=seen)
        if (shared := self.common - unseen) <= 0:
            return product(form.weights(scores, mask, form.sinks), values, lines=seen).permute(1, 2, 0, 3)
        common_keys, common_values = (buffer[:, unseen : self.common] for buffer in self.prefill.layers[layer])
        scores = torch.cat([torch.einsum("rhgd,hsd->rhgs", q, common_keys.float()), scores], dim=-1)
        weights = form.weights(scores, mask, form.sinks)
        output = torch.einsum("rhgs,hsd->rhgd", weights[..., :shared], common_values)
        return (output + product(weights[..., shared:], values, lines=seen)).permute(1, 2, 0, 3)

    def _plan(self, window: int | None, like: Tensor) -> tuple[Tensor, Tensor, int, Tensor]:
        """Each row and the slot of its newest token; how many positions have left every row's window; and the mask."""
        unseen = max(0, self.common + min(self.lengths) - window) if window else 0
        newest = torch.tensor(self.lengths, device=like.device) - 1
        back = newest[:, None] - torch.arange(unseen - self.common, max(self.lengths), device=like.device)
        visible = (back >= 0) & (back < (window or torch.inf))
        return torch.arange(len(newest), device=like.device), newest, unseen, additive(visible[:, None, None], like)

    def _reserve(self, size: int) -> None:
        if not self.layers:
            self.layers = [
                [source.new_zeros(self.capacity, source.shape[0], 0, source.shape[2]) for source in sources]
                for sources in self.prefill.layers
            ]
        if self.layers and (held := self.layers[0][0].shape[2]) < size:
            room = self.longest if self.longest < size + 3 * GROWTH else size + GROWTH  # growing copies them all
            for buffers in self.layers:
                keys, values = buffers
                buffers[:] = pad(keys.mT, (0, room - held)).mT, pad(values, (0, 0, 0, room - held))
