"""`locate`: put the base's parts back into the candidate, alone and then together, and see how much change is left."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from toolkit.backends import Model
from toolkit.core.errors import BackendError, InputError, NotComparableError
from toolkit.core.notes import Note
from toolkit.core.records import Json, Outcome, Outcomes, digest
from toolkit.diff import location, passages
from toolkit.diff.couple import Couple
from toolkit.diff.location import ENOUGH, RESOLUTION, Location, part_name
from toolkit.diff.models import remembered
from toolkit.metrics.shares import share_undone
from toolkit.runs.provenance import as_saved, with_notes
from toolkit.runs.rows import Row, table
from toolkit.runs.runner import Job, run
from toolkit.tasks.divergence import divergence, normalised

if TYPE_CHECKING:
    from torch import Tensor

    from toolkit.backends.local.patching import Passes, Patcher

SHAPE = ("model_type", "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "vocab_size")
KEPT = 1 << 30  # bytes of batches kept between the points of the curve; for others the base is run again
ROWS = 32  # of logits that are compared at once, which then stay in the processor's cache
FAINT = 1e-4  # nats; a KL below it is summed again in float64, since float32 is off by about 1e-7


def locate(base: Model, candidate: Model, texts: object = None, *, progress: bool | None = True) -> Location:
    """Find the parts of a candidate that cause its change, by putting the base's back one at a time.

    Args:
        base: A backend that transformers runs here, a hub id or a folder.
        candidate: The same, of the same shape and vocabulary; or an adapter's folder.
        texts: The change is the KL on these: a list of texts, a file, a folder or a table with `text`; by default the
            quick suite's. For an audit, or some rows of its `flipped`, it is the shift between the two answers.
        progress: Whether to show a bar.

    Returns:
        A Location. Its rows give each part's `share` of the change, the largest first.

    Example:
        >>> tk.diff.locate("HuggingFaceTB/SmolLM2-135M-Instruct", "demo", ["The ferry leaves at seven."]).rows
    """
    units = passages.read_source(texts)
    couple = Couple(base, candidate, "locate")
    if "change" in units[0]:
        units = passages.read_source(texts, couple.sides[1].label)
    return Locator(couple, units).run(progress)


class Patch(NamedTuple):
    """A request for the gap that is left in each unit of a batch, by its hash, with these parts restored."""

    batch: str
    restored: tuple[str, ...]


class Locator:
    """One search under way. A unit's gap is how far a model is from the base on a text or an item."""

    def __init__(self, couple: Couple, units: Sequence[Row]) -> None:
        self.couple, self.units, self.flips = couple, units, "change" in units[0]
        for name in SHAPE:
            if (sizes := [getattr(config, name, None) for config in couple.configs])[0] != sizes[1]:
                raise NotComparableError(
                    f"locate swaps parts, and the models have different shapes: {name} is {sizes[0]} and {sizes[1]}"
                )
        if len({model.weights.device.removesuffix(":0") for model in couple.both}) > 1:
            raise NotComparableError("locate swaps parts, so both models must be on one device")
        chatty = next((model for model in couple.both if self.flips and model.codec.templated), couple.base)
        read = passages.flip_passages if self.flips else passages.text_passages
        self.batches = {digest([*b.items()]): b for b in passages.batched(read(units, chatty.codec, couple.limit))}
        if not self.batches:
            raise InputError(f"no flipped item fits the context of {couple.limit} tokens")
        self.parts: list[Row] = remembered(couple.both, "parts", self._parts)
        self.names = [part_name(part) for part in self.parts if part["differs"]]
        self.gaps: dict[tuple[str, ...], dict[str, list[tuple[int, float]]]] = defaultdict(dict)  # by parts and batch
        self._kept: dict[str, tuple[Passes, Tensor]] = {}
        self._in_hand: dict[str, tuple[Passes, Tensor]] = {}
        self._room = KEPT

    def run(self, progress: bool | None) -> Location:
        count = len(self.names)
        points = min(count - 1, math.ceil(math.log2(count)) + 3) if count else 0
        planned = len(self.batches) * (1 + count + points)
        try:
            jobs = self.couple.steps(self._jobs(points), planned)
            return run(jobs, self._result, planned=planned, progress=progress, tally=lambda: f"{count} parts differ")
        finally:  # a notebook keeps the traceback of a Stop, and with it this object
            self._kept, self._in_hand = {}, {}
            vars(self).pop("_patcher", None)

    def _jobs(self, points: int) -> Iterator[Job]:
        yield self._job("each part", [(), *((name,) for name in self.names)])
        if self._change() > RESOLUTION:
            for _ in range(points):
                yield self._job("parts together", [tuple(sorted(self._ranked()[: self._next_size()]))])

    def _job(self, label: str, sets: Sequence[tuple[str, ...]]) -> Job:
        def keep(_: int, row: Row) -> None:
            self.gaps[row["request"].restored][row["request"].batch] = row["value"]

        job = self.couple.job(label, [Patch(batch, names) for batch in self.batches for names in sets], self._compute)
        job.on_row = keep
        return job

    def _next_size(self) -> int:
        """All the parts; then halving to the fewest that undo enough; then into the curve's widest gap."""
        curve = {k: point["undone"] for k, point in self._curve().items()}
        if len(self.names) not in curve:
            return len(self.names)
        enough = min((k for k in curve if curve[k] >= ENOUGH), default=1)
        if enough - (short := max((k for k in curve if k < enough), default=0)) > 1:
            return (short + enough) // 2
        low, high = max((pair for pair in pairwise(curve) if pair[1] - pair[0] > 1), key=lambda pair: pair[1] / pair[0])
        return max(low + 1, int(math.sqrt(low * high)))

    def _ranked(self) -> list[str]:
        left = {name: sum(self._by_unit((name,)).values()) for name in self.names}
        return sorted(self.names, key=left.__getitem__)

    def _curve(self) -> dict[int, Row]:
        if any(len(self.gaps.get((name,), ())) < len(self.batches) for name in self.names):
            return {}
        ranked = self._ranked()
        sets = {k: tuple(sorted(ranked[:k])) for k in range(1, len(ranked) + 1)}
        return {k: self._share(names) for k, names in sets.items() if names in self.gaps}

    def _by_unit(self, restored: tuple[str, ...], like: tuple[str, ...] | None = None) -> dict[int, float]:
        """On the batches that are done for `like` too, which after a Stop may be few."""
        totals: dict[int, float] = defaultdict(float)
        for batch in self.batches:
            if all(batch in self.gaps.get(names, ()) for names in (restored, like or restored)):
                for unit, gap in self.gaps[restored][batch]:
                    totals[unit] += gap
        return totals

    def _change(self) -> float:
        return float(np.mean([*self._by_unit(()).values()] or [math.nan]))

    def _share(self, restored: tuple[str, ...]) -> Row:
        before, after = self._by_unit((), restored), self._by_unit(restored)
        if not before or np.mean([*before.values()]) <= RESOLUTION:
            return dict.fromkeys(["share", "ci_low", "ci_high", "undone"], 0.0)
        undone, interval = share_undone([*before.values()], [after[unit] for unit in before])
        share, low, high = np.clip([undone, *interval], 0, 1).tolist()
        return {"share": share, "ci_low": low, "ci_high": high, "undone": undone}

    @cached_property
    def _patcher(self) -> "Patcher":
        from toolkit.backends.local.patching import Patcher

        return Patcher(*self.couple.both)

    def _parts(self) -> list[Row]:
        return [{"layer": p.layer, "module": p.module, "differs": d} for p, d in self._patcher.parts.items()]

    def _compute(self, patches: Sequence[Patch]) -> Outcomes:
        parts = {part_name(part._asdict()): part for part in self._patcher.parts}
        for index, (batch, names) in enumerate(patches):
            passes, expected = self._kept.get(batch) or self._in_hand.get(batch) or self._open(batch)
            logits = passes.candidate(frozenset(parts[name] for name in names))
            reads = [read for own in self.batches[batch].values() for read in own]
            if self.flips:
                gaps = (expected - self._expected(batch, logits)).tolist()
            else:
                pairs = zip(expected.split(ROWS), logits.split(ROWS), strict=True)
                gaps = [gap for p, q in pairs for gap in self._kl(p, q)]
            if not np.isfinite(gaps).all():
                model = f"the candidate with {', '.join(names[:3])} restored" if names else "the base or the candidate"
                raise BackendError(f"{model} gave NaN or infinite logits; try a wider dtype (precision='f32')")
            totals: dict[int, float] = defaultdict(float)
            for read, gap in zip(reads, gaps, strict=True):
                totals[read.unit] += read.weight * gap
            yield Outcome(index, value=[*totals.items()])

    def _kl(self, expected: "Tensor", logits: "Tensor") -> list[float]:
        width = self.couple.width
        kl = divergence(expected, found := normalised(logits, width))
        if kl.mean() < FAINT:
            kl = divergence(*(normalised(side.cpu().double(), width) for side in (expected, found)))
        return kl.tolist()

    def _open(self, batch: str) -> tuple["Passes", "Tensor"]:
        """A batch's passes, and what the base expects in it."""
        from toolkit.backends.local.patching import Passes

        self._in_hand, config = {}, self.couple.configs[0]
        reads = [(row, read.position) for row, own in enumerate(self.batches[batch].values()) for read in own]
        passes = Passes(self._patcher, [*self.batches[batch]], reads)
        opened = passes, self._expected(batch, passes.base())
        self._room -= opened[1].nbytes + 2 * 4 * passes.ids.numel() * config.num_hidden_layers * config.hidden_size
        (self._kept if self._room > 0 else self._in_hand)[batch] = opened
        return opened

    def _expected(self, batch: str, logits: "Tensor") -> "Tensor":
        logprobs = normalised(logits, self.couple.width)
        tokens = [read.token for own in self.batches[batch].values() for read in own]
        return logprobs[range(len(tokens)), tokens] if self.flips else logprobs

    def _result(self, ending: Json) -> Location:
        done = [part for part in self.parts if not part["differs"] or (part_name(part),) in self.gaps]
        rows = [part | self._share((part_name(part),)) for part in done]
        rows.sort(key=lambda row: (not row["differs"], -row["undone"]))
        ranked, lone = self._ranked(), len(self.units) == 1 and not self.flips
        curve = [{"k": k, "last_added": ranked[k - 1], **point} for k, point in self._curve().items()]
        labels = {names: names[0] if len(names) == 1 else f"top {len(names)}" if names else "" for names in self.gaps}
        gaps = [
            {"restored": label, "id": f"0, stretch {unit}" if lone else self.units[unit]["id"], "gap": gap}
            for names, label in labels.items()
            for unit, gap in sorted(self._by_unit(names).items())
        ]
        about = {"measure": "flips" if self.flips else "kl", "parts": len(self.parts), "differing": len(self.names)}
        provenance = with_notes(self.couple.provenance() | about | ending, *self._notes())
        texts = table(self.units, {"id": "str", "text": "str"}, others=False)
        tables = {"curve": table(curve, location.CURVE), "gaps": table(gaps, location.GAPS), "texts": texts}
        return Location(table(rows, location.COLUMNS), as_saved(provenance), tables)

    def _notes(self) -> Iterator[Note]:
        base, candidate = self.couple.both
        if base.weights.precision != candidate.weights.precision:
            yield Note(
                "dtype_mismatch",
                f"The precisions differ ({base.weights.precision} and {candidate.weights.precision}), so both were run "
                "in float32: this locates the rounding of weights, and leaves out that of the arithmetic.",
            )
        if not self.names and getattr(base.weights, "module", 0) is getattr(candidate.weights, "module", 1):
            yield Note("one_object", "The two are one object. PEFT's merge_and_unload writes into the base's weights.")
        reads = [(ids, own) for batch in self.batches.values() for ids, own in batch.items()]
        if self.flips and (unfit := len(self.units) - len({read.unit for _, own in reads for read in own})):
            yield Note("too_long", f"{unfit} of {len(self.units)} items do not fit the context, and are left out.")
        if not self.flips and max(len(ids) for ids, _ in reads) >= (most := min(passages.TOKENS, self.couple.limit)):
            yield Note("passages", f"Long texts were read {most} tokens at a time, without what came before.")
