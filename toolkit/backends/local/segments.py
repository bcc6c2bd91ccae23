"""A tree for a model with recurrent layers, in which a row can only go on from a state: which rows make each pass.

Knows trees, and nothing of models or tensors.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from toolkit.backends.local.tree import Ids, Tree

ROOT = -1  # the parent of a sequence's first node
PADDING = 8  # tokens by which a row may be padded, or else a fifth of the pass's length
STEP_COST = 16  # of a pass of one token, in tokens of a long pass


@dataclass
class Segment:
    """The nodes `start` to `stop`, among which no branch forks. It shrinks from the front as it is computed."""

    parent: int
    start: int
    stop: int
    continued: bool  # whether its last state is needed
    cut: bool = False  # whether it has shrunk, so that no other segment has its parent

    def __len__(self) -> int:
        return self.stop - self.start


class Forks:
    """Where a tree's branches leave one another."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.parents: dict[int, int] = {}  # of each node that does not follow its parent
        for path, start, shared in zip(tree.paths(), tree.starts.tolist(), tree.shared, strict=False):
            if (parent := int(path[shared - 1]) if shared else ROOT) != start - 1:
                self.parents[start] = parent
        self._last_children = {parent: child for child, parent in self.parents.items()}
        self.cuts = np.unique([0, len(tree), *self.parents, *(parent + 1 for parent in self._last_children)])

    def awaits(self, node: int, start: int) -> bool:
        """Whether a child of the node may still come, once all before `start` is done."""
        return self._last_children.get(node, node + 1) >= start

    def segments(self, start: int, stop: int, kept: Ids) -> list[Segment]:
        """Those of a chunk, in which the states at the `kept` nodes are wanted too."""
        inner = self.cuts[slice(*np.searchsorted(self.cuts, [start, stop]))]
        ends = set((kept + 1).tolist())
        cuts = sorted({int(start), int(stop), *inner.tolist(), *ends})
        return [
            Segment(self.parents.get(a, a - 1), a, b, b in ends or bool(self.tree.ends[b - 1] > b))
            for a, b in pairwise(cuts)
        ]


class Limits(NamedTuple):
    """Of a pass."""

    tokens: int
    rows: int
    stepped: float  # the longest segment that goes on from a state a token at a time
    overhang: float  # the most tokens that a pass may leave of a segment which it could hold whole
    pads: bool  # whether a row may be padded even if its last state is needed


def passes(segments: list[Segment], limits: Limits) -> Iterator[tuple[list[Segment], int]]:
    """Rows, and the length to which each is cut or padded. A pass has either first nodes only, or none.

    Segments that others wait for go first, so that the rest can go together.
    """
    children: dict[int, list[Segment]] = {}
    for segment in segments:
        children.setdefault(segment.parent, []).append(segment)
    ready = [one for parent in list(children) if parent < segments[0].start for one in children.pop(parent)]
    while ready:
        awaited = [one for one in ready if one.stop - 1 in children] or ready
        if long := [one for one in ready if one.parent == ROOT] or [o for o in awaited if len(o) > limits.stepped]:
            chosen, length = _fullest(long, limits)
        else:
            chosen, length = [one for one in ready if len(one) <= limits.stepped][: min(limits[:2])], 1
        yield sorted(chosen, key=lambda one: one.start), length
        for one in chosen:
            one.start = min(one.start + length, one.stop)
            one.parent, one.cut = one.start - 1, True
            if one.start == one.stop:
                ready += children.pop(one.parent, [])
        ready = [one for one in ready if one.start < one.stop]


def _fullest(segments: list[Segment], limits: Limits) -> tuple[list[Segment], int]:
    """The pass that holds the most, of the segments nearest to its length. If all others are stepped, it has no cap."""
    longest = limits.tokens if limits.stepped < inf else max(map(len, segments))

    def reach(one: Segment) -> int:
        """The length of the longest pass that it can fill."""
        return len(one) + (max(PADDING, len(one) // 4) if limits.pads or not one.continued else 0)

    reaches, lengths = sorted(map(reach, segments)), sorted(min(len(one), longest) for one in segments)

    def count(length: int) -> int:
        fitting = bisect_right(lengths, length + limits.overhang) - bisect_left(reaches, length)
        return min(fitting, max(1, limits.tokens // length), limits.rows)

    length = max(set(lengths), key=lambda length: (count(length) * length, length))
    fitting = [one for one in segments if length <= reach(one) and min(len(one), longest) <= length + limits.overhang]
    return sorted(fitting, key=lambda one: abs(len(one) - length))[: count(length)], length


def affordable(shared: list[int], lengths: list[int], *, states: int, resumes: bool) -> list[int]:
    """What each branch shares with the one before it, if only so many states may wait at forks for later branches.

    Where the model can only step from a state, a branch starts afresh if that costs less.
    """
    shared, siblings = list(shared), Counter(shared)
    waiting: list[int] = []  # the depths at which later branches fork
    for branch in reversed(range(1, len(shared))):
        depth = shared[branch]
        steps = max(lengths[branch - 1 : branch + 1]) - depth
        if not resumes and steps * STEP_COST > depth * min(siblings[depth], STEP_COST):
            depth = 0
        while waiting and waiting[-1] >= depth:
            waiting.pop()
        if len(waiting) > states:
            depth = waiting.pop()
        waiting.append(depth)
        shared[branch] = depth
    return shared
