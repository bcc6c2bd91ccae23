"""The two products of attention in decoding: a few queries of each row and head, by that head's own buffer.

On a CPU, BLAS spends most of so thin a product on repacking the buffer. The same product is a weighted sum of the
buffer's lines, which `embedding_bag` takes from where they lie, at nearly the speed of memory.
"""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

THIN = 4  # the most queries, since the buffer is read again for each
SMALL = 2**17  # numbers in the buffers, below which the sums' own cost is the greater
ALL = slice(None)


def product(few: Tensor, buffer: Tensor, *, lines: slice = ALL, columns: slice = ALL) -> Tensor:
    """`few @ buffer[:, :, lines, columns]`, in the type of `few`. Both have a matrix for each row and head."""
    many = buffer[:, :, lines, columns]
    (rows, heads, queries, _), (height, width) = few.shape, buffer.shape[2:]
    suits = buffer.is_cpu and few.dtype == buffer.dtype == torch.float32 and queries <= THIN
    if not suits or many.numel() < SMALL or 4 * many.shape[3] < width:  # a sum is of whole lines
        return few @ many.to(few.dtype)
    bags = _bags(rows * heads, queries, height, range(height)[lines])
    sums = embedding_bag(bags, buffer.reshape(-1, width), mode="sum", per_sample_weights=few.reshape(bags.shape))
    return sums.view(rows, heads, queries, width)[..., columns]


@lru_cache(4)  # every layer of a step asks for the same, for keys and values, with a window and without
def _bags(matrices: int, queries: int, height: int, lines: range) -> Tensor:
    """For each query, where its matrix's lines are among those of all."""
    firsts = torch.arange(matrices, device="cpu").repeat_interleave(queries) * height
    return firsts[:, None] + torch.arange(lines.start, lines.stop, device="cpu")
