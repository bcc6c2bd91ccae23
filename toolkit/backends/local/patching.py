"""Passes of a candidate with some of a base's parts in place of its own. Knows nothing of what is measured."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from toolkit.backends.local.backend import LocalBackend
from toolkit.backends.local.inside import blocks_of
from toolkit.backends.local.network import Network
from toolkit.backends.local.parts import Part, parts_of, piece_at, put, widen, working_copy
from toolkit.core.errors import NotComparableError

Output: TypeAlias = Tensor | tuple[object, ...]


class Trace(NamedTuple):
    """What each layer gave with these parts restored."""

    restored: frozenset[Part]
    outputs: list[Output]


class Patcher:
    """It works on copies of the modules, so nothing that happens here reaches either model, or its cache.

    `parts` says which parts may differ. `resumes` is whether a pass can start above the first layer.
    """

    def __init__(self, base: LocalBackend, candidate: LocalBackend) -> None:
        models = [working_copy(side.module, side.weights.foreign_layers()) for side in (base, candidate)]
        if any(getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False) for model in models):
            raise NotComparableError("an adapter that learns a prompt or a prefix changes no part of the model")
        if models[0].dtype != models[1].dtype:
            for model in models:
                widen(model)
        self.base, self.candidate = map(Network, models)
        self.parts, self.blocks = parts_of(self.base, self.candidate), blocks_of(self.candidate)
        self.resumes: bool | None = None
        self._last: dict[str, bool] = {}  # whether a module outside the layers runs only after them

    def start(self, part: Part) -> int:
        """The first layer that the part bears on."""
        if part.layer is not None:
            return part.layer
        return len(self.blocks) if all(self._last.get(path) for path in part.paths) else 0

    @contextmanager
    def restoring(self, parts: frozenset[Part]) -> Iterator[None]:
        core = self.candidate.core
        with ExitStack() as undo:
            for path in (path for part in parts for path in part.paths):
                undo.callback(put, core, path, piece_at(core, path))
                put(core, path, piece_at(self.base.core, path))
            yield

    @contextmanager
    def resuming(self, outputs: list[Output]) -> Iterator[None]:
        """The first layers give these outputs without running, and the others add theirs to the list."""

        def note(path: str, *_: object) -> None:
            self._last[path] = self._last.get(path, True) and len(outputs) == len(self.blocks)

        with ExitStack() as undo:
            for path in (path for part in self.parts if part.layer is None and not outputs for path in part.paths):
                if isinstance(piece := piece_at(self.candidate.core, path), nn.Module):
                    undo.enter_context(piece.register_forward_pre_hook(partial(note, path)))
            for number, block in enumerate(list(self.blocks)):
                if number < len(outputs):
                    undo.callback(self.blocks.__setitem__, number, block)
                    self.blocks[number] = Replay(block, outputs[number])
                else:
                    undo.enter_context(block.register_forward_hook(lambda *call: outputs.append(_cloned(call[-1]))))
            yield


class Passes:
    """Logits at some (sequence, position) of one batch. Each pass starts at the first layer that it changes."""

    def __init__(self, patcher: Patcher, sequences: Sequence[Sequence[int]], reads: Sequence[tuple[int, int]]) -> None:
        self.patcher, device = patcher, patcher.candidate.device
        # Padding on the right needs no mask, since no token sees what follows it.
        self.ids = pad_sequence([torch.tensor(ids) for ids in sequences], batch_first=True).to(device)
        self.rows, self.positions = torch.tensor(reads).T
        self.traces: list[Trace] = []  # the first pass and the latest

    def base(self) -> Tensor:
        return self._logits(self.patcher.base)

    def candidate(self, restored: frozenset[Part] = frozenset()) -> Tensor:
        patcher, depth = self.patcher, len(self.patcher.blocks)
        shared = (t.outputs[: min(map(patcher.start, restored ^ t.restored), default=depth)] for t in self.traces)
        outputs = max(shared, key=len, default=[]) if patcher.resumes else []
        with patcher.restoring(restored):
            with patcher.resuming(outputs):
                logits = self._logits(patcher.candidate)
            if patcher.resumes is None:
                patcher.resumes = len(outputs) == depth and self._resumes(outputs[:-1], logits)
        self.traces = [*self.traces[:1], Trace(restored, outputs)]
        return logits

    def _resumes(self, outputs: list[Output], logits: Tensor) -> bool:
        """Not if layers pass more to each other than their outputs, as those that share keys and values do."""
        try:
            with self.patcher.resuming(outputs):
                return torch.allclose(self._logits(self.patcher.candidate), logits, atol=1e-4)
        except (LookupError, AttributeError, TypeError):
            return False

    def _logits(self, network: Network) -> Tensor:
        def pick(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return inputs[0][self.rows, self.positions][None], *inputs[1:]

        head = network.core.get_output_embeddings()
        with self.patcher.base.borrowed(), self.patcher.candidate.borrowed():
            network.forget_length(self.ids.shape[1])
            with head.register_forward_pre_hook(pick):
                return network.model(input_ids=self.ids, use_cache=False).logits[0].float()


class Replay(nn.Module):
    """Stands for a layer whose output is known. A model's loop may read the layer's attributes."""

    def __init__(self, block: nn.Module, output: Output) -> None:
        super().__init__()
        self.__dict__.update(block=block, output=output)

    def __getattr__(self, name: str) -> object:
        return getattr(vars(self)["block"], name)

    def forward(self, *_: object, **__: object) -> Output:
        return _cloned(vars(self)["output"])


def _cloned(output: Output) -> Output:
    """The next layer may add to its input in place."""
    if isinstance(output, Tensor):
        return output.clone()
    return tuple(part.clone() if isinstance(part, Tensor) else part for part in output)
