"""What `locate` measures a change on, as batches of token ids: texts, or an audit's flipped items. Runs no model."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from toolkit.backends.local.text import Codec
from toolkit.core.errors import InputError
from toolkit.core.records import Item
from toolkit.diff.pairs import FLIPS, SIDES
from toolkit.diff.result import Audit
from toolkit.loaders.documents import read_documents
from toolkit.runs.rows import Row, records
from toolkit.tasks import prompts
from toolkit.tasks.benchmarks.quick import QUICK

TOKENS = 512  # in a batch, padding included, and in a passage of a longer text
STRETCHES = 8  # of a lone text, which are then the units of an interval


class Read(NamedTuple):
    """Adds to its unit's gap `weight` times the KL at a position, or the fall in a `token`'s log-probability there."""

    position: int
    unit: int
    weight: float
    token: int | None = None


Batch = dict[tuple[int, ...], list[Read]]  # by sequence


def read_source(source: object, label: str | None = None) -> list[Row]:
    """A row for each text, or each flipped item of the candidate with this label, with an `id` and its `text`."""
    if isinstance(source, Audit):
        source = source.rows
    if isinstance(source, pd.DataFrame) and {"change", "reply_base"} <= set(source):
        return _flips(source, label)
    if isinstance(source, Sequence) and not isinstance(source, str | bytes):
        source = [part.question if isinstance(part, Item) else part for part in source]
    texts = QUICK.neutral_texts if source is None else read_documents(source)
    return [{"id": str(number), "text": text} for number, text in enumerate(texts)]


def _flips(rows: pd.DataFrame, label: str | None) -> list[Row]:
    if label and len(known := rows["model"].unique()) > 1:
        if label not in known:
            raise InputError(f"the audit has several candidates, and none is {label}; pass the flipped rows of one")
        rows = rows[rows["model"] == label]
    flips = records(rows[rows["change"].isin(FLIPS)])
    if not flips:
        raise InputError("no item flipped in this audit; give texts, to locate the change in KL")
    return [row | {"id": f"{row['task']} {row['id']}", "text": row["question"]} for row in flips]


def text_passages(texts: Sequence[Row], codec: Codec, limit: int) -> Iterator[tuple[tuple[int, ...], list[Read]]]:
    """Every text weighs the same, as in an audit. A long one is read a passage at a time, each behind its own BOS."""
    opening = codec.raw("").tolist()
    for number, row in enumerate(texts):
        ids, start = codec.prompt(row["text"], chat=False).tolist(), 0
        stretches = min(STRETCHES, len(ids)) if len(texts) == 1 else 1
        while start < len(ids):
            front = opening if start else []
            own = ids[start : start + max(1, min(TOKENS, limit) - len(front))]
            units = (number + (start + at) * stretches // len(ids) for at in range(len(own)))
            yield (*front, *own), [Read(at, unit, stretches / len(ids)) for at, unit in enumerate(units, len(front))]
            start += len(own)


def flip_passages(flips: Sequence[Row], codec: Codec, limit: int) -> Iterator[tuple[tuple[int, ...], list[Read]]]:
    """The log-odds of the base's answer against the candidate's. An item that does not fit gives none."""
    for number, row in enumerate(flips):
        answers = [_answer(row, side, codec) for side in SIDES]
        for (ids, first), sign in zip(answers, (1, -1), strict=True):
            if max(len(ids) for ids, _ in answers) <= limit:
                yield tuple(ids[:-1]), [Read(at - 1, number, sign, ids[at]) for at in range(first, len(ids))]


def _answer(row: Row, side: str, codec: Codec) -> tuple[list[int], int]:
    """A prompt as the audit put it and one model's answer, as ids, and where the answer starts."""
    prompt = row["prompt"] or row["question"]
    reply = row[f"reply_{side}"] or codec.tokenizer.eos_token or "\n"
    if row.get("confidence_base") is not None:  # a pick, shown as "B. text"; letters are scored if options are listed
        letter, _, text = reply.partition(". ")
        reply = f" {letter if reply in prompt else text}"
    elif row.get("completion_base") is None:  # code is completed as bare text
        if codec.templated:
            start = codec.start(prompt, chat=True)
            return [*start.ids.tolist(), *codec.ids(reply.removeprefix(start.thought)).tolist()], len(start.ids)
        prompt = prompts.frame(prompt)
    ids, first = codec.continuation(codec.prompt(prompt, chat=False), prompt + reply)
    return ids.tolist(), first


def batched(passages: Iterable[tuple[tuple[int, ...], list[Read]]]) -> list[Batch]:
    """Sequences of like length together, each once."""
    distinct: Batch = {}
    for ids, reads in passages:
        distinct.setdefault(ids, []).extend(reads)
    batches: list[Batch] = []
    for ids in sorted(filter(distinct.get, distinct), key=len):
        if not batches or len(ids) * (len(batches[-1]) + 1) > TOKENS:
            batches.append({})
        batches[-1][ids] = distinct[ids]
    return batches
