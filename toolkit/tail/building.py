"""`tk.tail.build`: check the input, get the questions, and lay out their windows."""

import math
import random
import warnings
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, groupby, product
from numbers import Number
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.backends import Model, as_backend
from toolkit.core.checks import whole_number, whole_numbers
from toolkit.core.errors import BackendError, InputError
from toolkit.core.files import PathLike
from toolkit.core.notes import Note
from toolkit.core.records import Item, Json, digest
from toolkit.core.stopping import check_stop, keeping
from toolkit.runs.progress import progress_bar
from toolkit.runs.provenance import environment, with_notes
from toolkit.tail import writer
from toolkit.tail.benchmark import OUTCOMES, Benchmark, candidate_table, question_row
from toolkit.tail.checks import Checker
from toolkit.tail.layout import SEPARATOR, Layout, Window, open_tokenizer
from toolkit.tail.own import read_questions
from toolkit.tail.phrases import round_statements
from toolkit.tail.planting import RIVALS, SETS, checked_kinds, plant, spread
from toolkit.tail.questions import Question, balanced
from toolkit.tail.texts import passages, read_documents, words

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

SHORTEST, MOST_WINDOWS = 64, 1_000_000
FULLEST = 0.75  # of a window, which also keeps SHORTEST tokens of filler, so that a depth still means something
PASSAGE = 600  # characters, where the shortest window has room for that
USES = 3  # of one passage, where there are too few to give each attempt its own
ROUND = 32  # the most candidates written together


def build(
    texts: "PathLike | Json | Iterable[PathLike | Json] | pd.DataFrame",
    *,
    lengths: Iterable[int] | int,
    depths: Iterable[int] | int = (0, 25, 50, 75, 100),
    questions: "int | PathLike | Iterable[Item | Json] | pd.DataFrame" = 10,
    kind: Iterable[str] | str | None = None,
    rivals: int | None = None,
    tokenizer: "PathLike | PreTrainedTokenizerBase | None" = None,
    generator: "Model | None" = None,
    checker: "Model | None" = None,
    attempts: int = 20,
    max_tokens: int | None = None,
    seed: int = 1234,
    encoding: str | None = None,
    sheet: str | None = None,
    progress: bool | None = True,
) -> Benchmark:
    """A long-context benchmark: each question, in a window of each length, at each depth.

    Replies are cached, so the same call continues a build that was interrupted.

    Args:
        texts: A text, a file, a folder, TAIL's records, a list of those, or "demo". They are joined in order.
        lengths: Of the windows, in tokens.
        depths: Of the evidence in a window, in percent.
        questions: How many are wanted, of each kind. Or your own: a table or `tk.load`'s items, with options, an
            answer, and a column `evidence` that quotes the text.
        kind: Of planted questions, or a list of kinds: "lookup" (the default), "no_overlap", "multi_hop", "count", or
            "single", which has no rivals.
        rivals: Facts or chains of the same form beside the right one, each with an option of its own; by default 5.
            If neither this nor `kind` is given, short windows get as many as fit.
        tokenizer: What counts the tokens: a hub id, a folder or a fast tokenizer.
        generator: The model that writes the questions. With none, made-up facts are planted instead.
        checker: The model that vets them; by default the generator.
        attempts: The most candidates written for each question wanted.
        max_tokens: The cap on a reply's answer.
        seed: Chooses the passages and the order of the options.
        encoding, sheet: Of a file that is not UTF-8, and of a workbook.
        progress: Whether to show a bar.

    Returns:
        The benchmark, to review, save or test a model on.

    Example:
        >>> bench = tk.tail.build("demo", lengths=[500, 2000], questions=12, kind=["lookup", "multi_hop"])
    """
    lengths, depths = whole_numbers("lengths", lengths, SHORTEST), whole_numbers("depths", depths, 0, 100)
    attempts, seed = whole_number("attempts", attempts, 1), whole_number("seed", seed, 0)
    counted = isinstance(questions, Number | None) or (isinstance(questions, str) and questions.isdecimal())
    chosen = kind is not None or rivals is not None
    if chosen + (generator is not None) + (not counted) > 1:
        raise InputError("questions are planted (kind, rivals), written (generator) or your own (a table): choose one")
    if generator is None and checker is not None:
        raise InputError("only written questions need a checker: give a generator too, or leave the checker out")
    kinds, rivals = checked_kinds(kind, rivals)
    documents = read_documents(texts, encoding=encoding, sheet=sheet)
    pieces = [piece for document in documents for piece in (document, SEPARATOR)]
    starts = [0, *accumulate(map(len, pieces))][:-1:2]
    own, origin = ({}, {}) if counted else read_questions(questions, "".join(pieces))
    wanted = whole_number("questions", questions, 1) if counted else len(own)
    if (total := wanted * len(kinds) * len(lengths) * len(depths)) > MOST_WINDOWS:
        raise InputError(f"{total:,} windows are more than the limit of {MOST_WINDOWS:,}")
    counter, stated = open_tokenizer(tokenizer)
    layout = Layout("".join(pieces), counter)
    if len(layout) < lengths[-1] + 8 and (held := layout.count(SEPARATOR.join(documents))) < lengths[-1]:
        raise InputError(
            f"the text has {held} tokens and the longest window needs {lengths[-1]} (tokenizer {stated['name']}); "
            "add documents, which are joined, or ask for shorter windows"
        )
    size = max(20, min(PASSAGE, round(lengths[0] / 4 * len(layout.text) / len(layout))))
    spans = [(at + a, at + b) for at, text in zip(starts, documents, strict=True) for a, b in passages(text, size)]
    ordered = _by_preference(spans, layout, lengths[-1], depths, seed)
    provenance: Json = {
        "text": {"documents": len(documents), "tokens": len(layout), "sha256": digest(documents)},
        "tokenizer": stated,
        "writer": None,
        "seed": seed,
        **environment(),
    }
    kept: list[Question] = []
    candidates: list[Json] = []

    def assemble(**more: object) -> Benchmark:
        placed = sorted(kept, key=lambda question: question.offset)
        in_sets = {index for index, one in enumerate(placed) if one.planted and one.kind in SETS}
        keyed = balanced(placed, seed, keep=in_sets)
        rows = [question_row(question, bisect_right(starts, question.offset) - 1) for question in keyed]
        tables = {
            "windows": _windows(keyed, layout, lengths, depths, stoppable=not more),
            "text": pd.DataFrame({"text": pieces}),
            "candidates": candidate_table(candidates),
        }
        return Benchmark(pd.DataFrame(rows), provenance | more, tables)

    if own:
        for place, question in own.items():
            if fault := _crowding([question], layout, lengths[0]):
                raise InputError(f"{place}: {fault}, or quote less")
        kept += own.values()
        provenance["own"] = origin
        return assemble()

    if generator is None:
        offsets = [start for start, _ in ordered]
        while fault := _crowding(facts := plant(layout.text, offsets, kinds, wanted, rivals, seed), layout, lengths[0]):
            if chosen:
                raise InputError(f"{fault}, or fewer rivals")
            kinds, rivals = checked_kinds(None, rivals - 1)
        kept += facts
        provenance |= {"kinds": kinds, "rivals": rivals}
        if not chosen and rivals < RIVALS:
            fewer = f"of {lengths[0]} tokens have room for {rivals} of the usual {RIVALS} rival facts"
            provenance = with_notes(provenance, Note("few_rivals", f"Windows {fewer}."))
            warnings.warn(f"windows {fewer}; ask for longer ones, or set rivals", stacklevel=2)
        return assemble()

    plain = [
        (at + a, at + b)
        for at, text in zip(starts, documents, strict=True)
        for a, b in round_statements(text, size, seed)
    ]
    ordered = [*_by_preference(plain, layout, lengths[-1], depths, seed), *ordered]
    sources = _evidence(ordered, layout, size, lengths[0], wanted * attempts)
    generator = as_backend(generator)
    judge = Checker(as_backend(checker or generator), [layout.text[a:b] for a, b in spans], seed, max_tokens)
    provenance |= {"writer": generator.provenance(), "checker": judge.model.provenance(), "checks": judge.method}
    provenance |= {"attempts": attempts, "max_tokens": max_tokens, "restated": True}
    write = partial(writer.write, generator, seed=seed, max_tokens=max_tokens)
    with keeping(lambda _: assemble(partial={"done": len(kept), "planned": wanted}) if kept else None):
        _collect(write, judge, sources, wanted, kept, candidates, progress)
    if len(kept) < wanted:
        shortfall = f"{len(kept)} of {wanted} questions passed the checks in {_report(candidates)}"
        if not kept:
            raise BackendError(f"{shortfall}. Try another writer or checker, or more attempts")
        provenance = with_notes(provenance, Note("few_questions", f"Only {shortfall}."))
        warnings.warn(f"only {shortfall}", stacklevel=2)
    return assemble()


def _crowding(questions: Sequence[Question], layout: Layout, shortest: int) -> str | None:
    """Why the shortest window cannot hold the longest evidence, if it cannot. A single fact may fill a window."""
    kinds = {one.evidence: one.kind for one in questions if not (one.planted and one.kind == "single")}
    tokens, kind = max(((layout.count(evidence), kind) for evidence, kind in kinds.items()), default=(0, ""))
    if (needed := max(math.ceil(tokens / FULLEST), tokens + SHORTEST)) <= shortest:
        return None
    return (
        f'a window of {shortest} tokens is too short to hold evidence of {tokens} tokens (kind "{kind}"); '
        f"ask for lengths from {needed}"
    )


def _windows(
    questions: Sequence[Question], layout: Layout, lengths: Sequence[int], depths: Sequence[int], *, stoppable: bool
) -> pd.DataFrame:
    """Questions with the same evidence share each window, and are listed together so that a model reads it once."""
    windows = []
    for place, group in groupby(questions, lambda one: (one.offset, one.evidence, one.planted)):
        if stoppable:
            check_stop()
        sharing = list(group)
        ids = [question.id for question in sharing]
        for depth, length in product(depths, lengths):
            window = layout.window(*place, length, depth, spread(sharing[0], depth))
            windows += [(id, length, depth, *window) for id in ids]
    return pd.DataFrame(windows, columns=["id", "length", "depth", *Window._fields]).dropna(axis=1, how="all")


def _by_preference(
    spans: Sequence[tuple[int, int]], layout: Layout, longest: int, depths: Sequence[int], seed: int
) -> list[tuple[int, int]]:
    """In seeded order, with those first whose windows need not wrap round."""
    above, below = longest * depths[-1] / 100, longest * (1 - depths[0] / 100)

    def wraps(span: tuple[int, int]) -> bool:
        return layout.token_at(span[0]) < above or len(layout) - layout.token_at(span[1]) < below

    return sorted(random.Random(seed).sample(spans, len(spans)), key=wraps)


def _evidence(
    spans: Sequence[tuple[int, int]], layout: Layout, size: int, shortest: int, most: int
) -> list[tuple[int, str]]:
    """The passage for each attempt. It says something, fits the shortest window, and is in the text only once."""
    usable = []
    for start, end in spans:
        passage = layout.text[start:end]
        if len(passage) >= size // 4 and layout.count(passage) <= shortest // 2:
            if layout.text.find(passage) == start and layout.text.find(passage, start + 1) < 0:
                usable.append((start, passage))
            if len(usable) == most:
                break
    if not usable:
        raise InputError(
            f"no passage can be evidence: it must be in the text only once, and fit in half of {shortest} tokens"
        )
    return (usable * USES)[:most]


def _collect(
    write: Callable[[Sequence[tuple[int, str]], int], list[writer.Draft]],
    judge: Checker,
    sources: Sequence[tuple[int, str]],
    wanted: int,
    kept: list[Question],
    candidates: list[Json],
    progress: bool | None,
) -> None:
    """Write and check in rounds, adding to `kept` and `candidates`. A round's size follows the yield so far."""
    with progress_bar(wanted, "questions", "question", progress) as bar:
        while len(kept) < wanted and (done := len(candidates)) < len(sources):
            batch = sources[done : done + min(ROUND, round((wanted - len(kept)) * (done + 1) / (len(kept) + 1)))]
            drafts = write(batch, done)
            faults = judge.faults({place: draft.question for place, draft in enumerate(drafts) if draft.question})
            for place, draft in enumerate(drafts):
                outcome, why = draft.fault or faults.get(place) or ("kept" if len(kept) < wanted else "spare", "")
                if outcome == "kept" and draft.question:
                    if any(words(other.question) == words(draft.asked) for other in kept):
                        outcome, why = "invalid", "the question is already in the benchmark"
                    else:
                        kept.append(draft.question)
                offered = {"offset": batch[place][0], "question": draft.asked, "right": draft.right}
                candidates.append(offered | {"outcome": outcome, "why": why})
            bar.set_postfix_str(f"{len(kept)}/{len(candidates)} candidates kept")
            bar.update(len(kept) - bar.n)
            if len(candidates) >= ROUND and all(candidate["outcome"] == "failed" for candidate in candidates):
                return


def _report(candidates: Sequence[Json]) -> str:
    counts = Counter(candidate["outcome"] for candidate in candidates if candidate["outcome"] != "kept")
    first = {c["outcome"]: f" ({c['why']})" for c in reversed(candidates) if c["outcome"] in ("failed", "invalid")}
    parts = [f"{count} {name}: {OUTCOMES[name]}{first.get(name, '')}" for name, count in counts.most_common()]
    return f"{len(candidates)} attempts; " + ("; ".join(parts) or "the text has no more passages")
