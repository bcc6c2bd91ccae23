"""The engine for models with recurrent or convolutional layers. Knows no family of them, only their cache.

Such a layer reads a row from left to right, so each row of a pass is one segment of the tree, and starts from a copy of
the state in which its parent ended. Attention layers among them share keys and values as they do in any other model.
"""

from collections.abc import Sequence
from functools import partial
from math import inf

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import CacheLayerMixin

from toolkit.backends.local.attention import Batch, Form, Prefill
from toolkit.backends.local.engine import Engine
from toolkit.backends.local.kernels import swapped, swaps
from toolkit.backends.local.network import ATTENTION, Network, Packing
from toolkit.backends.local.recurrent_cache import State, StateCache, joined, row_of
from toolkit.backends.local.scans import fitted, mixers
from toolkit.backends.local.segments import ROOT, Forks, Limits, Segment, affordable, passes
from toolkit.backends.local.tree import Ids, Tree

RECURRENT = frozenset({"linear_attention", "conv", "hybrid", "hybrid_sliding"})  # as configurations name layers
STATELESS = frozenset({"mlp", "moe"})
SPAN = 4  # passes' worth of nodes in a chunk: the more segments it holds, the better they fill passes
SHORT = 4  # tokens, which a CPU steps through in less time than a scan takes, if that pads each row
LONGEST_WHOLE = 8192  # tokens in one pass with attention, whose masks grow with the square of that


class Segments(Prefill):
    """It also holds the states at the ends of the chunk's segments, and at the forks that later ones start from."""

    def __init__(self, tree: Tree, chunk: int, rows: int) -> None:
        super().__init__(tree, chunk)
        self.forks, self.rows = Forks(tree), rows
        self.states: dict[int, State] = {}
        self.cache: StateCache  # that of the last pass, whose layers know that they have a past

    def advance(self, start: int, stop: int) -> None:
        super().advance(start, stop)
        self.states = {node: state for node, state in self.states.items() if self.forks.awaits(node, start)}

    def run(self, network: Network, rows: Sequence[Segment], length: int, wanted: Ids) -> tuple[Ids, Tensor]:
        """One pass: those of its nodes that are wanted, and their logits. A short row repeats its last node."""
        starts, lasts = np.array([(row.start, row.stop - 1) for row in rows]).T[..., None]
        grid = np.minimum(starts + np.arange(length), lasts)
        nodes, places, repeats = np.unique(grid, return_index=True, return_inverse=True)
        self._padding = (places, repeats.ravel()) if len(nodes) < grid.size else None
        self.select(np.searchsorted(self.nodes, nodes))
        if rows[0].parent == ROOT:
            self.cache = StateCache(network.config)
        else:
            self.cache.load(joined([self.states[row.parent] for row in rows]))
        read, padding = np.isin(nodes, wanted), [max(0, length - len(row)) for row in rows]
        self.cache.padding = (
            padding if any(count and row.continued for count, row in zip(padding, rows, strict=True)) else None
        )
        logits = network.rows(self, self.cache, self.tree.tokens[grid], self.tree.depths[grid], places[read])
        state, self.cache.padding = self.cache.state(), None
        for place, row in enumerate(rows):
            if row.continued or len(row) > length:
                self.states[int(grid[place, -1])] = row_of(state, place)
            if row.cut:
                del self.states[row.parent]
        return nodes[read], logits

    def attend(self, layer: int, form: Form, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self._padding is None:
            return super().attend(layer, form, query, key, value)
        real, repeats = self._padding
        return super().attend(layer, form, query[:, :, real], key[:, real], value[:, real])[:, :, repeats]


class Rows(Batch):
    """Rows being decoded, each with its state."""

    prefill: Segments

    def __init__(self, prefill: Segments, common: int, capacity: int, longest: int) -> None:
        super().__init__(prefill, common, capacity, longest)
        self._parts: list[State] = []  # the rows of the last step, and each that has joined since

    def join(self, node: int) -> None:
        super().join(node)
        self._parts.append(self.prefill.states[node])
        self._joined = True

    def leave(self, row: int) -> None:
        super().leave(row)
        [state] = self._parts
        for tensor in state:
            tensor[row] = tensor[-1]
        self._parts = [[tensor[:-1] for tensor in state]]

    def run(self, network: Network, newest: Sequence[int]) -> Tensor:
        cache = self.prefill.cache
        cache.load(joined(self._parts) if self._joined else self._parts[0])
        self._parts, self._joined = [], False
        logits = network.rows(self, cache, np.array(newest)[:, None], np.array(self.advance())[:, None], None)
        self._parts = [cache.state()]
        return logits


class RecurrentEngine(Engine):
    """No more states are held than a few for each row that fits in memory."""

    def __init__(self, network: Network, packing: Packing) -> None:
        super().__init__(network, packing)
        self._mixers = mixers(network.model)
        self._swaps = {stepping: swaps(network.model, stepping=stepping) for stepping in (False, True)}

    def tree(self, sequences: Sequence[Ids]) -> Tree:
        return Tree(sequences, partial(affordable, states=self.most_rows(0), resumes=self.packing.resumes))

    def takes(self, tree: Tree) -> bool:
        return self.packing.resumes and len(self.tree(tree.branches)) == len(tree)

    def prefiller(self, tree: Tree) -> Segments:
        return Segments(tree, SPAN * self.chunk, self.most_rows(0))

    def chunk_end(self, prefill: Segments, start: int, wanted: Ids) -> int:  # type: ignore[override]
        """It has no more branches than a pass has rows, and no more wanted nodes than a pass has tokens."""
        tree, cuts = prefill.tree, prefill.forks.cuts
        branches = tree.starts[np.searchsorted(tree.starts, start, side="right") + prefill.rows - 1 :]
        unread = wanted[np.searchsorted(wanted, start) + self.chunk :]
        stop = int(min(start + SPAN * self.chunk, len(tree), *branches[:1], *unread[:1]))
        place = np.searchsorted(cuts, stop, side="right")
        if cuts[place - 1] == stop:
            return stop
        if cuts[place - 1] > start:  # the segment that would be cut goes whole into the next chunk
            return int(cuts[place - 1])
        return stop if self.packing.resumes or tree.depths[start] else int(cuts[place])

    def prefill(  # type: ignore[override]
        self, prefill: Segments, start: int, stop: int, wanted: Ids, *, decoded: bool = False
    ) -> Tensor:
        prefill.advance(start, stop)
        segments = prefill.forks.segments(start, stop, wanted if decoded else wanted[:0])
        packing, on_cpu, nodes, logits = self.packing, self.network.device.type == "cpu", [], []
        # An accelerator pays by the pass, so there any rows go together. A CPU pays for each row of a scan.
        overhang = 0 if packing.pads else SHORT if on_cpu or not packing.resumes else inf
        for rows, length in passes(segments, Limits(self.chunk, prefill.rows, packing.stepped, overhang, packing.pads)):
            stepping = length == 1
            with fitted(self._mixers, 16 if on_cpu else 64, stepping=stepping), swapped(self._swaps[stepping]):
                read, found = prefill.run(self.network, rows, length, wanted)
            nodes.append(read)
            logits.append(found)
        return torch.cat(logits)[np.argsort(np.concatenate(nodes))] if len(logits) > 1 else logits[0]

    def batch(self, prefill: Segments, common: int, capacity: int, longest: int) -> Rows:  # type: ignore[override]
        return Rows(prefill, common, capacity, longest)

    def step(self, batch: Rows, newest: Sequence[int]) -> Tensor:  # type: ignore[override]
        with swapped(self._swaps[True]):
            return batch.run(self.network, newest)


def packing(network: Network) -> Packing:
    """How any model's sequences can share passes: by states if it has recurrent layers, or else end to end."""
    if RECURRENT.isdisjoint(getattr(network.config, "layer_types", None) or ()):
        return network.packing()
    if reason := network.obstacle(ATTENTION | RECURRENT | STATELESS):
        return network.unpacked(reason)
    layers = sum(isinstance(layer, CacheLayerMixin) for layer in StateCache(network.config).layers)
    return network.tried(partial(_trial, network), layers)


def engine_for(network: Network, found: Packing) -> Engine:
    return (RecurrentEngine if found.path == "recurrent" else Engine)(network, found)


def _trial(network: Network, tokens: Ids) -> tuple[Packing, Ids, Tensor]:
    """The second of two branches, which goes on from a copied state by several tokens, and then by one."""
    tree = Tree([tokens[:6], np.concatenate([tokens[:3], tokens[6:]])])
    prefill = Segments(tree, len(tree), rows=2)
    prefill.advance(0, len(tree))
    with fitted(mixers(network.model), 64, stepping=False):
        prefill.run(network, [Segment(ROOT, 0, 3, continued=True)], 3, np.array([2]))
        size = sum(tensor.nbytes for tensor in prefill.states[2])
        # Mamba's scan ignores the state that it is given. Rounding could hide that, but it cannot hide a NaN.
        spoiled = [tensor.fill_(torch.nan) for tensor in prefill.cache.recurrent()]
        prefill.states[2] = prefill.cache.state()
        _, logits = prefill.run(network, [Segment(2, 3, 5, continued=False)], 2, np.array([4]))
    resumes = not spoiled or bool(logits.isnan().any())

    prefill = Segments(tree, len(tree), rows=2)
    found = Packing(inf, state_bytes=size, stepped=0 if resumes else inf, pads=not spoiled)
    logits = RecurrentEngine(network, found).prefill(prefill, 0, len(tree), np.arange(len(tree))[-2:], decoded=True)
    if spoiled and resumes and network.device.type == "cpu" and not swaps(network.model, stepping=False):
        found = found._replace(stepped=SHORT)
    if prefill.layers and not resumes:
        found = found._replace(length=LONGEST_WHOLE, reason="its recurrent layers cannot read a prompt in chunks")
    return found._replace(bytes_per_token=prefill.bytes_per_token), tree.branches[-1], logits
