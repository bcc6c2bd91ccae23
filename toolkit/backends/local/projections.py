"""Linear layers in f32 on a CPU, by the fastest product that there is. Knows modules, and no family of models.

Layers that are given the very same tensor, as q, k and v are, become one product, with their weights copied into the
layout that the product reads. Such a copy lasts for one walk over a tree, like the keys and values made with it.

With few rows, a product waits for its weights to come from memory. Most checkpoints are stored in 16 bits, so their
weights lose nothing in a copy of half the size, which FBGEMM widens as it multiplies in f32.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from operator import attrgetter

import torch
from torch import Tensor, nn

from toolkit.backends.local.memory import free_memory

WIDE = {"AVX2": 512, "AVX512": 128}  # inputs, or a quarter of outputs, below which oneDNN costs more than it saves
FEW, MANY = 32, 256  # rows, as in decoding and in a prefill
GAIN = 0.9  # the most of its time that a product may take once packed
REPAID = {FEW: 24, MANY: 32}  # passes of a size, after which a walk is taken to be long enough to repay the copies
LONG = {FEW: 1024, MANY: 16384}  # tokens to decode and to read, for which a walk is taken so from its start
MEMORY_SHARE = 0.25  # of what is free, the most that they may take
ROUNDING = 2**-24  # f32's own, and the most by which a halved copy may differ: f16 rounds only bf16's tiniest weights
BLOCK = 256  # rows of weights that are checked at once
_writes = attrgetter("_version")  # torch counts the writes to each tensor
Product = Callable[[Tensor], Tensor]
Packer = Callable[[Tensor, Tensor | None], Product]  # from weights and a bias


class Fused:
    """A packed copy of the weights of layers that share an input."""

    def __init__(self, layers: list[nn.Linear], pack: Packer) -> None:
        self.layers, self.marks = layers, {layer: _mark(layer) for layer in layers}
        weights = torch.cat([layer.weight for layer in layers]) if len(layers) > 1 else layers[0].weight
        self._product = pack(weights, None if layers[0].bias is None else torch.cat([layer.bias for layer in layers]))
        self._widths = [len(layer.weight) for layer in layers]

    def __call__(self, inputs: Tensor) -> dict[nn.Linear, Tensor]:
        return dict(zip(self.layers, self._product(inputs).split(self._widths, dim=-1), strict=True))


class Projections:
    """`forwards` stand in for the layers' own during a pass. Hooks and adapters go around those."""

    def __init__(self, model: nn.Module) -> None:
        self.forwards = {layer: partial(self._forward, layer) for layer in model.modules() if _suits_onednn(layer)}
        self._forget()

    def _forget(self, passes: Counter[int] | None = None) -> None:
        self._passes = passes  # how many of each size so far; None unless weights may yet be packed
        self._rows = 0  # of the pass under way
        self._fused: dict[nn.Linear, Fused] = {}
        self._groups: list[list[nn.Linear]] = []
        self._given: tuple[Tensor, int] | None = None  # the last input, and how often it had been written to
        self._ready: dict[nn.Linear, Tensor] = {}  # outputs for that input

    @contextmanager
    def packing(self) -> Iterator[None]:
        """A walk. Weights may be packed within it, and no copy is left after it."""
        self._forget(passes=Counter())
        try:
            yield
        finally:
            self._forget()

    def expect(self, tokens: int, *, decoded: bool) -> None:
        """With many tokens to come, the copies are made after the first such pass."""
        size = FEW if decoded else MANY
        if self._passes is not None and tokens >= LONG[size]:
            self._passes[size] = max(self._passes[size], REPAID[size] - 1)

    def after_pass(self) -> None:
        """Pack the layers as the pass has grouped them, if this is the time."""
        groups, rows = self._groups, self._rows
        self._groups, self._rows, self._given, self._ready = [], 0, None, {}
        if self._passes is None or not rows:
            return
        size = FEW if rows < (FEW + MANY) / 2 else MANY
        self._passes[size] += 1
        if self._passes[size] != REPAID[size]:
            return
        if size == FEW:  # decoding gains the most, so its copy replaces a prefill's and stays
            self._passes = None
        groups, self._fused = [*{id(one): one.layers for one in self._fused.values()}.values(), *groups], {}
        if sum(layer.weight.nbytes for layer in self.forwards) <= MEMORY_SHARE * free_memory(torch.device("cpu")):
            for group in groups:
                layers = [layer for layer in dict.fromkeys(group) if layer not in self._fused]
                if layers and (pack := _packer(layers, size)):
                    self._fused |= dict.fromkeys(layers, Fused(layers, pack))

    def _forward(self, layer: nn.Linear, inputs: Tensor) -> Tensor:
        if not inputs.numel() or inputs.is_inference() or layer.weight.is_inference():  # a write to one leaves no mark
            return _unpacked(layer, inputs)
        self._rows = self._rows or inputs.numel() // layer.in_features
        again = self._given is not None and self._given[0] is inputs and self._given[1] == _writes(inputs)
        if not again:
            self._given, self._ready = (inputs, _writes(inputs)), {}
        if (fused := self._fused.get(layer)) and fused.marks[layer] == _mark(layer):
            if layer not in self._ready:
                self._ready |= fused(inputs)
            return self._ready.pop(layer).contiguous()
        if self._passes is not None:
            if not (again and self._groups and (self._groups[-1][0].bias is None) == (layer.bias is None)):
                self._groups.append([])
            self._groups[-1].append(layer)
        return _unpacked(layer, inputs)


def _packer(layers: Sequence[nn.Linear], rows: int) -> Packer | None:
    blocks = (block for layer in layers for block in layer.weight.split(BLOCK))
    if _halving_pays(rows) and all(block.dist(block.half().float()) <= ROUNDING * block.norm() for block in blocks):
        return _halved
    return _reordered if packing_pays(rows) else None


def _halved(weights: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.quantized.linear_prepack_fp16(weights, bias)
    return lambda inputs: torch.ops.quantized.linear_dynamic_fp16.default(inputs, packed)


def _reordered(weights: Tensor, bias: Tensor | None) -> Product:
    return partial(_onednn, weight=torch.ops.mkldnn._reorder_linear_weight(weights, None), bias=bias)


def _halving_pays(rows: int) -> bool:
    has_fbgemm = torch.backends.quantized.engine in ("x86", "fbgemm")
    return rows < MANY and has_fbgemm and hasattr(torch.ops.quantized, "linear_dynamic_fp16")


@cache
def packing_pays(rows: int) -> bool:
    """Whether this processor multiplies so many rows clearly faster by three weights once they are packed as one."""
    inputs, apart = torch.ones(rows, 768), list(torch.ones(3, 256, 768))
    sides = apart, [torch.ops.mkldnn._reorder_linear_weight(torch.cat(apart), None)]

    def seconds(weights: list[Tensor]) -> float:
        started = time.perf_counter()
        for weight in weights:
            _onednn(inputs, weight, None)
        return time.perf_counter() - started

    plain, packed = map(min, zip(*([seconds(side) for side in sides] for _ in range(8)), strict=True))
    return packed < GAIN * plain


def _mark(layer: nn.Linear) -> list[tuple[int, int]]:
    """What changes when a weight is replaced or written to."""
    return [(tensor.data_ptr(), _writes(tensor)) for tensor in layer._parameters.values() if tensor is not None]


def _suits_onednn(module: nn.Module) -> bool:
    return (
        type(module) is nn.Linear
        and "forward" not in vars(module)
        and type(module.weight) is nn.Parameter
        and module.weight.is_cpu
        and module.weight.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and max(module.in_features, module.out_features / 4)
        >= WIDE.get(torch.backends.cpu.get_cpu_capability(), math.inf)
    )


def _unpacked(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return (_onednn if inputs.numel() else nn.functional.linear)(inputs, layer.weight, layer.bias)


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """torch sends f32 products to MKL, which runs at half of oneDNN's rate on AMD processors with AVX-512."""
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")
