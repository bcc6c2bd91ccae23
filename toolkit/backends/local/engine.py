"""The one engine under all four verbs: a prefix tree, run in bounded chunks. Knows token ids and nothing of text."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers.modeling_outputs import CausalLMOutput

from toolkit.backends.local.attention import Batch, Prefill
from toolkit.backends.local.draws import Draw, check_finite, extend
from toolkit.backends.local.memory import free_memory
from toolkit.backends.local.network import Network, Packing
from toolkit.backends.local.tree import Ids, Tree
from toolkit.core.errors import BackendError
from toolkit.core.stopping import check_stop

CHUNK = 512  # tokens in one prefill pass; it bounds masks (chunk by context) and logits (chunk by vocabulary)
LIKELIEST = -1  # as a target: whichever token is likeliest
MOST_ROWS = 64  # decoded together
USUAL_REPLY = 64  # tokens, where the budget allows more
MEMORY_SHARE = 0.4  # of what is free, for the keys and values of the rows being decoded
STATE_COPIES = 10  # of recurrent states for each row: in the batch, waiting to join it, at forks, and inside a pass


@dataclass(frozen=True)
class Query:
    """Asks for the log-probability of each of `targets` after the token of `ids` at the matching position."""

    index: int
    ids: Ids
    positions: Ids
    targets: Ids


class Engine:
    """Sequences up to `packable` tokens share their prefixes; longer ones take one plain pass each.

    The methods from `tree` to `step` are what an engine for other kinds of layer replaces.
    """

    def __init__(self, network: Network, packing: Packing) -> None:
        self.network, self.packing, self.packable = network, packing, packing.length
        self.chunk, self.share = CHUNK, 1.0
        self.outgrown = False  # whether a sequence has been too long to share passes

    def read(self, queries: Sequence[Query]) -> Iterator[tuple[int, NDArray[np.float64]]]:
        """Each query's index and log-probabilities, as soon as its last chunk has run."""
        for fits in (True, False):
            left = {query.index: query for query in queries if (len(query.ids) <= self.packable) == fits}
            while left:
                with self._backing_off():
                    for index, values in self._read(list(left.values())):
                        del left[index]
                        yield index, values

    def distributions(self, sequences: Sequence[Ids]) -> Iterator[tuple[int, int, Tensor]]:
        """Pieces of (sequence, first position, log-probabilities by position), in an order set by the tokens alone."""
        tree = Tree(sequences)
        paths = tree.nodes_at([np.arange(len(ids)) for ids in sequences])
        lasts = np.array([path[-1] for path in paths])
        prefill = self.prefiller(tree) if tree.height <= self.packable and self.takes(tree) else None
        with self._packing_weights():
            for first in range(0, len(tree), self.chunk):
                nodes = np.arange(first, min(first + self.chunk, len(tree)))
                parts = [part for _, part in self._walk(tree, prefill, nodes, first)]
                logprobs = torch.cat(parts) if len(parts) > 1 else parts[0]
                for index in np.flatnonzero(lasts >= nodes[0]).tolist():
                    start, stop = np.searchsorted(paths[index], [nodes[0], nodes[-1] + 1]).tolist()
                    if start < stop:
                        yield index, start, logprobs[paths[index][start:stop] - nodes[0]]

    def generate(self, draws: Sequence[Draw]) -> Iterator[Draw]:
        """Each draw, once it is finished."""
        left = {draw.index: draw for draw in draws if len(draw.prompt) + draw.budget <= self.packable}
        while left:
            with self._backing_off():
                for draw in self._generate([replace(draw, tokens=[]) for draw in left.values()]):
                    del left[draw.index]
                    yield draw
        for draw in draws:
            if len(draw.prompt) + draw.budget > self.packable:
                yield self._generate_plainly(draw)

    def chunks(
        self, tree: Tree, prefill: Prefill | None, wanted: Ids, start: int = 0, *, decoded: bool = False
    ) -> Iterator[tuple[Ids, Tensor]]:
        """The wanted nodes, which are sorted, with their logits. A chunk is run only when its nodes are asked for."""
        while start <= wanted[-1]:
            stop = int(min(self.chunk_end(prefill, start, wanted) if prefill else start + self.chunk, wanted[-1] + 1))
            nodes = wanted[slice(*np.searchsorted(wanted, [start, stop]))]
            logits = (
                self.prefill(prefill, start, stop, nodes, decoded=decoded) if prefill else self._plainly(tree, nodes)
            )
            if len(nodes):
                yield nodes, logits
            start = stop

    def tree(self, sequences: Sequence[Ids]) -> Tree:
        return Tree(sequences)

    def takes(self, tree: Tree) -> bool:
        """Whether it can walk a tree in which every prefix is shared."""
        return True

    def prefiller(self, tree: Tree) -> Prefill:
        return Prefill(tree, self.chunk)

    def chunk_end(self, prefill: Prefill, start: int, wanted: Ids) -> int:
        """Where the chunk that begins at a node may end at the latest."""
        return start + self.chunk

    def prefill(self, prefill: Prefill, start: int, stop: int, wanted: Ids, *, decoded: bool = False) -> Tensor:
        """The logits at the wanted nodes of a chunk. `decoded` is whether rows will go on from them."""
        prefill.advance(start, stop)
        tree = prefill.tree
        return self.network.packed(prefill, tree.tokens[start:stop], tree.depths[start:stop], wanted - start)

    def batch(self, prefill: Prefill, common: int, capacity: int, longest: int) -> Batch:
        return Batch(prefill, common, capacity, longest)

    def step(self, batch: Batch, newest: Sequence[int]) -> Tensor:
        """Each row's logits after its newest token."""
        return self.network.packed(batch, newest, batch.advance(), np.arange(len(newest)))

    def most_rows(self, tokens: int) -> int:
        """How many rows fit in memory, if each holds the keys and values of so many tokens."""
        each = tokens * self.packing.bytes_per_token + STATE_COPIES * self.packing.state_bytes
        return max(1, int(self.share * min(MOST_ROWS, MEMORY_SHARE * free_memory(self.network.device) / each)))

    def _packing_weights(self) -> AbstractContextManager[None]:
        """Not once memory has run out, nor on the plain path, where a hook may be changing them."""
        return self.network.projections.packing() if self.share == 1 and self.packable else nullcontext()

    @contextmanager
    def _backing_off(self) -> Iterator[None]:
        """When memory runs out, halve the chunk and the batch, so that the caller can go on with what is left."""
        try:
            with self._packing_weights():
                yield
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, RuntimeError) and not re.search("out of memory|can't allocate memory", str(error)):
                raise
            if self.chunk == 1:
                raise BackendError("memory ran out even one token at a time: try a narrower precision") from None
            self.chunk, self.share = self.chunk // 2, self.share / 2

    def _generate(self, draws: Sequence[Draw]) -> Iterator[Draw]:
        tree = self.tree([draw.prompt for draw in draws])
        prefill = self.prefiller(tree)
        self.network.projections.expect(sum(min(draw.budget, USUAL_REPLY) for draw in draws), decoded=True)
        for branches, common in tree.cohorts(slack=max(self.chunk, *(draw.budget for draw in draws))):
            yield from self._decode(prefill, branches, common, draws)

    def _read(self, queries: Sequence[Query]) -> Iterator[tuple[int, NDArray[np.float64]]]:
        tree = self.tree([query.ids for query in queries])
        prefill = self.prefiller(tree) if tree.height <= self.packable else None
        nodes = np.concatenate(tree.nodes_at([query.positions for query in queries]))
        targets = np.concatenate([query.targets for query in queries])
        bounds = np.cumsum([0, *(len(query.targets) for query in queries)])
        owners = np.repeat(np.arange(len(queries)), np.diff(bounds))
        order = np.argsort(nodes, kind="stable")
        ranked, values, unread = nodes[order], np.empty(len(nodes)), np.diff(bounds)
        self.network.projections.expect(len(tree), decoded=False)
        for wanted, logprobs in self._walk(tree, prefill, np.unique(nodes)):
            reads = order[slice(*np.searchsorted(ranked, [wanted[0], wanted[-1] + 1]))]
            values[reads] = logprobs[np.searchsorted(wanted, nodes[reads]), targets[reads]].tolist()
            if len(best := reads[targets[reads] == LIKELIEST]):
                values[best] = logprobs.amax(-1)[np.searchsorted(wanted, nodes[best])].tolist()
            np.subtract.at(unread, owners[reads], 1)
            for owner in np.unique(owners[reads]):
                if not unread[owner]:
                    yield queries[owner].index, values[bounds[owner] : bounds[owner + 1]]

    def _walk(self, tree: Tree, prefill: Prefill | None, wanted: Ids, start: int = 0) -> Iterator[tuple[Ids, Tensor]]:
        """The wanted nodes with their next-token log-probabilities, a chunk at a time."""
        for nodes, logits in self.chunks(tree, prefill, wanted, start):
            check_finite(logits.amax(-1))
            yield nodes, logits.log_softmax(-1)

    def _plainly(self, tree: Tree, nodes: Ids) -> Tensor:
        self.outgrown |= tree.height > self.packable
        branches = np.searchsorted(tree.starts, nodes, side="right") - 1
        passes = [self.network.plain(tree.branches[b], tree.depths[nodes[branches == b]]) for b in np.unique(branches)]
        return torch.cat(passes) if passes else torch.empty(0)

    def _decode(self, prefill: Prefill, branches: range, common: int, draws: Sequence[Draw]) -> Iterator[Draw]:
        """Decode one cohort. Finished rows leave the batch and waiting ones join it."""
        cohort = [draws[member] for branch in branches for member in prefill.tree.members[branch]]
        longest = max(len(draw.prompt) - common + draw.budget for draw in cohort)
        capacity = min(max(1, int(self.share * len(cohort))), self.most_rows(longest))
        batch = self.batch(prefill, common, capacity, longest)
        waiting = self._begin(prefill, branches, draws)
        rows: list[Draw] = []
        while True:
            while len(rows) < batch.capacity and (begun := next(waiting, None)):
                draw, node = begun
                if draw.finish_reason:
                    yield draw
                else:
                    batch.join(node)
                    rows.append(draw)
            if not rows:
                return
            extend(rows, self.step(batch, [draw.tokens[-1] for draw in rows]))
            for row in reversed(range(len(rows))):
                if rows[row].finish_reason:
                    yield rows[row]
                    batch.leave(row)
                    rows[row] = rows[-1]
                    rows.pop()

    def _begin(self, prefill: Prefill, branches: range, draws: Sequence[Draw]) -> Iterator[tuple[Draw, int]]:
        """Draws with their first token and the node their prompt ends at, prefilling only when more are asked for."""
        tree = prefill.tree
        lasts = tree.starts[branches.start + 1 : branches.stop + 1] - 1
        members = (tree.members[branch] for branch in branches)
        for nodes, logits in self.chunks(tree, prefill, lasts, int(tree.starts[branches.start]), decoded=True):
            begun = [(draws[member], row) for row in range(len(nodes)) for member in next(members)]
            for group in (begun[at : at + MOST_ROWS] for at in range(0, len(begun), MOST_ROWS)):
                extend([draw for draw, _ in group], logits[[row for _, row in group]])
                yield from ((draw, int(nodes[row])) for draw, row in group)

    def _generate_plainly(self, draw: Draw) -> Draw:
        """transformers' own loop, which knows each architecture's cache, made to follow our choice of tokens."""
        network, self.outgrown = self.network, True
        # Past its original length, longrope turns every token anew, so what was cached before is read again.
        before = network.rotation_changes_after + 1 - len(draw.prompt) if network.rotation == "longrope" else 0
        if 0 < before < draw.budget:
            self._continue(draw, int(before))
        if not draw.finish_reason:
            self._continue(draw, draw.budget - len(draw.tokens))
        return draw

    def _continue(self, draw: Draw, most: int) -> None:
        def choose(_: Tensor, scores: Tensor) -> Tensor:
            check_stop()
            extend([draw], raw.pop())
            return torch.full_like(scores, -torch.inf).index_fill(1, ids.new_tensor(draw.tokens[-1:]), 0)

        def keep(_: object, __: object, output: CausalLMOutput) -> None:
            raw.append(output.logits[:, -1].float().clone())

        def finished(*_: object, **__: object) -> Tensor:
            return ids.new_tensor([draw.finish_reason is not None], dtype=torch.bool)

        ids = torch.tensor([[*draw.prompt.tolist(), *draw.tokens]], device=self.network.device)
        raw: list[Tensor] = []  # the logits before a checkpoint's own penalties, which the packed path does not apply
        with self.network.borrowed(), ExitStack() as hooks:
            self.network.forget_length(ids.shape[1] + most)
            hooks.enter_context(self.network.core.register_forward_hook(keep))
            self.network.model.generate(
                input_ids=ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=most,
                do_sample=False,
                num_beams=1,
                pad_token_id=0,
                logits_processor=[choose],
                stopping_criteria=[finished],
            )
