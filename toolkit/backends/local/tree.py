"""Token sequences laid out as a prefix tree. Knows token ids, and nothing of models or text."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.integer]


def common_prefix(a: Ids, b: Ids) -> int:
    size = min(len(a), len(b))
    differing = np.flatnonzero(a[:size] != b[:size])
    return int(differing[0]) if len(differing) else size


class Tree:
    """One node per distinct prefix, numbered depth first, so that a node's descendants follow it without a gap.

    A *branch* is one distinct sequence. Branches are sorted; branch `b` repeats the first `shared[b]` tokens of the one
    before it and adds the nodes `starts[b]` up to `starts[b + 1]`. `members[b]` are the inputs that spell it.
    `sharing` may lower `shared`, given the branches' lengths; the tokens that it gives up become nodes of their own.
    """

    def __init__(
        self, sequences: Sequence[Ids], sharing: Callable[[list[int], list[int]], list[int]] | None = None
    ) -> None:
        spellings: dict[bytes, list[int]] = {}
        for index, ids in enumerate(sequences):
            spellings.setdefault(ids.tobytes(), []).append(index)
        self.members = [spellings[key] for key in sorted(spellings)]
        self.branches = [sequences[members[0]] for members in self.members]
        self.shared = [0, *map(common_prefix, self.branches, self.branches[1:])]
        if sharing:
            self.shared = sharing(self.shared, [len(ids) for ids in self.branches])
        tails = [ids[shared:] for ids, shared in zip(self.branches, self.shared, strict=True)]
        self.starts = np.cumsum([0, *map(len, tails)])
        self.tokens = np.concatenate(tails)
        self.depths = np.concatenate(
            [
                np.arange(shared, len(ids), dtype=np.int32)
                for ids, shared in zip(self.branches, self.shared, strict=True)
            ]
        )
        self.ends = np.empty(len(self.tokens), np.int32)  # one past each node's last descendant
        for path, stop, kept in zip(self.paths(), self.starts[1:], [*self.shared[1:], 0], strict=True):
            self.ends[path[kept:]] = stop

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def height(self) -> int:
        return max(map(len, self.branches))

    def paths(self) -> Iterator[Ids]:
        """For each branch, the node at each of its positions."""
        path = np.empty(0, np.int32)
        for branch, shared in enumerate(self.shared):
            path = np.concatenate([path[:shared], np.arange(*self.starts[branch : branch + 2], dtype=np.int32)])
            yield path

    def nodes_at(self, positions: Sequence[Ids]) -> list[Ids]:
        """For each input sequence, the nodes at the given positions of it."""
        found = {
            i: path[positions[i]] for path, members in zip(self.paths(), self.members, strict=True) for i in members
        }
        return [found[index] for index in range(len(positions))]

    def visible(self, queries: Ids, keys: Ids) -> NDArray[np.bool_]:
        """Whether each key node is the query node or an ancestor of it: the attention mask."""
        return (keys <= queries[:, None]) & (queries[:, None] < self.ends[keys])

    def cohorts(self, slack: int) -> Iterator[tuple[range, int]]:
        """Runs of branches to decode together, each with the length of the prefix common to all of them.

        A cohort holds that prefix once and the rest once per row, so a run ends where its rows would hold copies of
        more than `slack` tokens: the samples of one long document are a cohort of their own.
        """
        count = len(self.branches)
        after = [*self.shared[1:], 0]
        # The longest prefix that each branch has in common with a repeat of itself or with the next branch.
        repeated = [len(self.branches[b]) if len(self.members[b]) > 1 else after[b] for b in range(count)]
        first = 0
        while first < count:
            stop, common, longest = first + 1, len(self.branches[first]), repeated[first]
            while stop < count and max(longest, repeated[stop]) - min(common, self.shared[stop]) <= slack:
                common, longest = min(common, self.shared[stop]), max(longest, repeated[stop])
                stop += 1
            yield range(first, stop), common
            first = stop
