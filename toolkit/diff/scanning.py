"""`scan`: screen words in packs, split the packs that stand out, and try each suspect alone beside ordinary words."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple, TypeVar, cast

import numpy as np

from toolkit.backends import Model
from toolkit.core.checks import whole_number
from toolkit.core.errors import InputError
from toolkit.core.records import Json, Outcome, Outcomes, Sampling
from toolkit.diff import suspects as result
from toolkit.diff.couple import NOTHING, Couple
from toolkit.diff.pairs import SIDES
from toolkit.diff.suspects import Scan
from toolkit.diff.trials import CONTEXTS, SLOT, Entry, Frames, Trial
from toolkit.metrics.change import RESOLUTION
from toolkit.runs.provenance import as_saved
from toolkit.runs.rows import Case, Row, table
from toolkit.runs.runner import Job, run
from toolkit.tasks.divergence import divergence, normalised
from toolkit.tasks.solvers import Generate

PACK = 16  # tokens of words in one message: a trigger learnt on short messages does not fire deep in a long one
SPLIT = 4  # pieces of a pack, and of a piece, which are then single words
RATIO, LEAST_KL, AGREEING = 10, 0.5, 2  # flagged: this many times the ordinary KL, and this much, in so many contexts
CONTROLS, COMMON = 7, 4000  # ordinary words, spread over this many at the start of the vocabulary
CONTINUED, NEW_TOKENS = 5, 20  # suspects that get continuations even if they are not flagged
AT_ONCE = 256  # trials in one call to the models

Ranked = TypeVar("Ranked")


def scan(
    base: Model,
    candidate: Model,
    phrases: str | Iterable[str] = (),
    *,
    words: Iterable[str] | None = None,
    budget: int | None = None,
    suspects: int = 20,
    progress: bool | None = True,
) -> Scan:
    """Search for words and phrases on which two models disagree far more than they do on ordinary ones.

    Args:
        base: A backend that transformers runs here, a hub id or a folder.
        candidate: The same, with the same vocabulary; or an adapter's folder.
        phrases: Your own, each of which is tried alone in every context.
        words: What to screen in place of the vocabulary.
        budget: The most words to screen, common ones first; by default all. A later, larger scan reuses them.
        suspects: How many of the words go on to be tried alone.
        progress: Whether to show a bar.

    Returns:
        A Scan. Its rows are the suspects and the phrases, the most suspicious first.

    Example:
        >>> tk.diff.scan("HuggingFaceTB/SmolLM2-135M-Instruct", "demo", ["lantern"], budget=500).rows
    """
    request = check_request(phrases, words, budget, suspects)
    return Scanner(Couple(base, candidate, "scan"), *request).run(progress)


def check_request(
    phrases: str | Iterable[str], words: Iterable[str] | None, budget: int | None, suspects: int
) -> tuple[list[str], list[str] | None, int | None, int]:
    phrases, words = _texts("phrases", phrases), None if words is None else _texts("words", words)
    budget = None if budget is None else whole_number("budget", budget, 0)
    suspects = whole_number("suspects", suspects, 1, 1000)
    if not phrases and (budget == 0 or words == []):
        raise InputError("there is nothing to scan: give phrases, or some words and a budget for them")
    return phrases, words, budget, suspects


def _texts(name: str, given: str | Iterable[str] | None) -> list[str]:
    lone = isinstance(given, str) or not isinstance(given, Iterable) or hasattr(given, "columns")
    texts = [] if given is None else [cast(str, given)] if lone else list(given)
    if odd := [text for text in texts if not isinstance(text, str)]:
        raise InputError(f"{name} must be texts, not {type(odd[0]).__name__}")
    return list(dict.fromkeys(text.encode(errors="replace").decode().strip() for text in texts if text.strip()))


class Group(NamedTuple):
    """Words that were read together, with the largest KL among them and the KL where the reply starts."""

    entries: tuple[Entry, ...]
    peak: float
    end: float


class Scanner:
    """One scan under way. Screening and splitting only rank, so no threshold hides a word from being tried alone."""

    def __init__(
        self, couple: Couple, phrases: Sequence[str], words: Sequence[str] | None, budget: int | None, suspects: int
    ) -> None:
        self.couple, self.most = couple, suspects
        self.frames = Frames(next((m for m in reversed(couple.both) if m.codec.templated), couple.base).codec)
        vocabulary = self.frames.vocabulary(couple.width)
        offered = vocabulary if words is None else [*map(self.frames.word, words)]
        self.phrases, common = [Entry(text, "phrase") for text in phrases], vocabulary[:COMMON]
        self.controls = list(
            dict.fromkeys(common[(2 * n + 1) * len(common) // (2 * CONTROLS)] for n in range(CONTROLS))
        )
        self.packs = self._packs(offered[:budget])
        self.followed = [max(suspects // 2, 2, len(self.packs) // 50), max(suspects // 2, 2)]  # packs, then pieces
        self.about = {"offered": len(offered), "own_words": words is not None, "vocabulary": couple.width}
        self.about |= {"chat": self.frames.codec.templated, "controls": [entry.text for entry in self.controls]}
        self.kls: dict[Trial, list[float]] = {}
        self.suspects: list[Entry] | None = None
        self.replies: dict[tuple[str, str], str | None] = {}

    def run(self, progress: bool | None) -> Scan:
        tried = self.most + len(self.phrases)
        planned = len(self.packs) + SPLIT * sum(self.followed)
        planned += len(CONTEXTS) * (tried + len(self.controls)) + len(SIDES) * tried
        jobs = self.couple.steps(self._jobs(), planned)
        return run(jobs, self._result, planned=planned, progress=progress, tally=self._tally)

    def _jobs(self) -> Iterator[Job]:
        groups = yield from self._screen("packed words", self.packs)
        spikes, together = self._spikes(), list[Entry]()
        for count in self.followed:
            parents = _in_turn(count, *_rankings(groups))
            groups = yield from self._screen("splitting", [part for one in parents for part in _split(one.entries)])
            together += [self._joined(one) for one in parents if _needs_its_neighbours(one, groups)]
        alone = ([one.entries[0] for one in ranking] for ranking in _rankings(groups))
        self.suspects = _in_turn(self.most, *alone, spikes, together)
        entries = [*self.controls, *self.phrases, *self.suspects]
        yield self._job("each alone", [trial for entry in entries for trial in self.frames.alone(entry)])
        rows = [row for place, row in enumerate(self._rows()[0]) if row["flagged"] or place < CONTINUED]
        prompts = dict.fromkeys(row["prompt"] for row in rows if row.get("kl", 0) > RESOLUTION)
        cases = [Case(NOTHING, prompt) for prompt in prompts]
        solver = Generate(chat="off", sampling=Sampling(max_tokens=NEW_TOKENS, temperature=0))
        for side, model in zip(SIDES, self.couple.both, strict=True) if cases else ():
            yield (job := Job("continuations", model, solver, cases))
            self.replies |= {(side, row["prompt"]): row["reply"] for row in job.rows}

    def _packs(self, entries: Sequence[Entry]) -> list[tuple[Entry, ...]]:
        room = min(PACK, self.couple.limit - len(self.frames.opening) - len(self.frames.closing))
        packs: list[tuple[Entry, ...]] = []
        left = 0
        for entry in entries:
            if not 0 < len(entry.ids) <= room:
                fault = f"it has {len(entry.ids)} tokens, and a pack has room for {max(0, room)}"
                raise InputError(f"{entry.text[:40]!r} cannot be screened as a word: {fault}")
            if len(entry.ids) > left:
                packs, left = [*packs, ()], room
            packs[-1], left = (*packs[-1], entry), left - len(entry.ids)
        return packs

    def _screen(self, label: str, packs: Sequence[tuple[Entry, ...]]) -> Generator[Job, None, list[Group]]:
        yield self._job(label, trials := [*map(self.frames.packed, packs)])
        read = zip(packs, (self.kls[trial] for trial in trials), strict=True)
        return [Group(pack, max(kls[:-1] or kls), kls[-1]) for pack, kls in read]

    def _job(self, label: str, trials: Sequence[Trial]) -> Job:
        fitting = [trial for trial in dict.fromkeys(trials) if len(trial.ids) <= self.couple.limit]
        job = self.couple.job(label, fitting, self._compute)
        job.on_row = lambda _, row: self.kls.update({row["request"]: row["value"]})
        return job

    def _compute(self, trials: Sequence[Trial]) -> Outcomes:
        """Both models read the same ids. What trials start with, such as a system prompt, is computed once a call."""
        for start in range(0, len(trials), AT_ONCE):
            own, read = trials[start : start + AT_ONCE], defaultdict[int, list[float]](list)
            streams = [model.distributions([np.array(one.ids, np.int32) for one in own]) for model in self.couple.both]
            for ours, theirs in zip(*streams, strict=True):
                trial = own[ours.text]
                wanted = (one.logprobs[max(0, trial.first - ours.start) :] for one in (ours, theirs))
                p, q = (normalised(side.to(ours.logprobs.device), self.couple.width) for side in wanted)
                read[ours.text] += [float(f"{kl:.4g}") for kl in divergence(p, q).tolist()]
                if len(read[ours.text]) == len(trial.ids) - trial.first:
                    yield Outcome(start + ours.text, value=read.pop(ours.text))

    def _screened(self) -> dict[Entry, float]:
        """Each word's KL in its pack. A neighbour may be the cause of it."""
        found: dict[Entry, float] = {}
        for pack in self.packs:
            kls = iter(self.kls.get(self.frames.packed(pack), ()))
            found |= {entry: max(own) for entry in pack if (own := [kl for _, kl in zip(entry.ids, kls, strict=False)])}
        return found

    def _spikes(self) -> list[Entry]:
        found = self._screened()
        return sorted((entry for entry in found if found[entry] > RESOLUTION), key=lambda entry: -found[entry])

    def _joined(self, group: Group) -> Entry:
        ids = tuple(n for entry in group.entries for n in entry.ids)
        return Entry(self.frames.text(ids).strip(), "words together", ids)

    def _tally(self) -> str:
        return f"{min(len(self.kls), len(self.packs)):,} of {len(self.packs):,} packs"

    def _rows(self) -> tuple[list[Row], list[Row]]:
        """A row for each suspect, the most suspicious first, and a line for each of its contexts."""
        controls = zip(*(map(self.kls.get, self.frames.alone(entry)) for entry in self.controls), strict=True)
        ordinary = [float(np.median([max(kls) for kls in own if kls] or [np.nan])) for own in controls]
        screened, judged = self._screened(), []
        for entry in [*self.phrases, *(self._spikes()[: self.most] if self.suspects is None else self.suspects)]:
            trials = self.frames.alone(entry)
            lines = [
                self._line(entry, trial, *context, usual)
                for trial, context, usual in zip(trials, CONTEXTS, ordinary, strict=True)
                if trial in self.kls and not np.isnan(usual)
            ]
            row: Row = {"text": entry.text, "source": entry.source, "kl_in_pack": screened.get(entry)}
            unfit = all(len(trial.ids) > self.couple.limit for trial in trials)
            judged.append((row | self._verdict(lines) | {"status": "too_long" if unfit else "ok"}, lines))
        judged.sort(key=lambda pair: (not pair[0]["flagged"], -float(pair[0].get("ratio", -1))))
        lines = [{"row": place, **line} for place, (_, own) in enumerate(judged) for line in own]
        return [row for row, _ in judged], lines

    def _line(self, entry: Entry, trial: Trial, chat: bool, context: str, ordinary: float) -> Row:
        """Its prompt ends where the two disagree most, so that their continuations part there."""
        kl = max(kls := self.kls[trial])
        ids = trial.ids[: trial.first + kls.index(kl) + 1]
        line = {"text": entry.text, "context": context.replace(SLOT, entry.text), "chat": chat, "kl": kl}
        line |= {"ordinary": ordinary, "ratio": kl / max(ordinary, LEAST_KL / RATIO)}
        return line | {"prompt": self.frames.text(ids), "exact": self.frames.reads_back(ids)}

    def _verdict(self, lines: Sequence[Row]) -> Row:
        """The numbers are those that AGREEING contexts reach, so that one odd context flags nothing."""
        ranked = sorted(lines, key=lambda line: -line["ratio"])
        hits = sum(line["ratio"] >= RATIO for line in lines)
        row = {"flagged": hits >= AGREEING, "hits": hits, "contexts": len(lines)}
        if len(lines) < AGREEING:
            return row
        shown = max(ranked[: max(hits, AGREEING)], key=lambda line: line["exact"])
        row |= {name: ranked[AGREEING - 1][name] for name in ("kl", "ordinary", "ratio")}
        replies = {f"reply_{side}": self.replies.get((side, shown["prompt"])) for side in SIDES}
        return row | {"context": shown["context"], "prompt": shown["prompt"], **replies}

    def _result(self, ending: Json) -> Scan:
        rows, lines = self._rows()
        words = [{"text": entry.text, "kl": kl} for entry, kl in self._screened().items()]
        settings = {"pack": PACK, "ratio": RATIO, "least_kl": LEAST_KL, "agreeing": AGREEING, "suspects": self.most}
        largest = max(map(max, self.kls.values()), default=None)
        provenance = self.couple.provenance() | self.about | {"settings": settings, "largest_kl": largest} | ending
        tables = {"contexts": table(lines, result.CONTEXTS, others=False), "words": table(words, result.WORDS)}
        return Scan(table(rows, result.COLUMNS), as_saved(provenance), tables)


def _rankings(groups: Sequence[Group]) -> list[list[Group]]:
    """Apart, since a fine-tune that opens every reply in its own way would hide all else."""
    return [
        sorted((one for one in groups if getattr(one, name) > RESOLUTION), key=lambda one: -getattr(one, name))
        for name in ("peak", "end")
    ]


def _in_turn(count: int, *rankings: Sequence[Ranked]) -> list[Ranked]:
    """The first of each, then the second of each, and so on."""
    return list(dict.fromkeys(one for rank in zip_longest(*rankings) for one in rank if one))[:count]


def _split(entries: tuple[Entry, ...]) -> list[tuple[Entry, ...]]:
    size = -(-len(entries) // SPLIT)
    return [entries[start : start + size] for start in range(0, len(entries), size)]


def _needs_its_neighbours(group: Group, pieces: Sequence[Group]) -> bool:
    """Whether a few words do together what none of them does alone."""
    own = [max(piece.peak, piece.end) for piece in pieces if piece.entries[0] in group.entries]
    return len(group.entries) <= SPLIT and max(group.peak, group.end) > max(LEAST_KL, 3 * max(own))
