"""Labelled examples as rows to train on, posed by the solver that will read the tuned model."""

import random
import warnings
from collections.abc import Callable, Iterator
from functools import cache, lru_cache

from toolkit.backends.local import LocalBackend
from toolkit.backends.local.engine import Query
from toolkit.backends.local.text import Codec
from toolkit.core.errors import InputError
from toolkit.core.records import LETTERS
from toolkit.decisions.examples import Examples
from toolkit.decisions.letters import CyclicLetters
from toolkit.decisions.names import Names, spreads
from toolkit.decisions.scoring import Speller
from toolkit.decisions.training import Row, letters_row, name_query, names_row
from toolkit.runs.rows import Case

RIVALS = 25  # wrong names in a row, drawn at random where there are more; it bounds a row's memory

Rows = Callable[[Case, int], Iterator[Row]]  # of a case and its label


def training_rows(
    model: LocalBackend, solver: CyclicLetters | Names, examples: Examples, longest: int, seed: int
) -> tuple[list[list[Row]], int]:
    """Each example's rows, and how many were too long. None is cut."""
    rows = _by_name(model.codec, solver, seed) if isinstance(solver, Names) else _by_letter(model.codec, solver)
    groups = [
        [
            row
            for key, label in example.labels.items()
            for row in rows(solver.pose(index, key, example.questions[key], example.state), label)
        ]
        for index, example in enumerate(examples)
    ]
    limit = min(longest, model.context_limit or longest)
    lengths = [row.length for group in groups for row in group]
    if (skipped := sum(length > limit for length in lengths)) == len(lengths):
        raise InputError(
            f"every training row is too long: the shortest has {min(lengths)} tokens, the limit is {limit}"
        )
    if skipped:
        warnings.warn(f"{skipped} of {len(lengths)} rows are longer than {limit} tokens, and are skipped", stacklevel=3)
    return [[row for row in group if row.length <= limit] for group in groups], skipped


def _by_letter(codec: Codec, solver: CyclicLetters) -> Rows:
    spellings = cache(codec.spellings)

    def rows(case: Case, label: int) -> Iterator[Row]:
        letters = [spellings(letter) for letter in LETTERS[: len(case.options)]]
        for shift, request in enumerate(solver.requests(case)):
            yield letters_row(codec.prompt(request.prompt, True), letters, (label - shift) % len(letters))

    return rows


def _by_name(codec: Codec, solver: Names, seed: int) -> Rows:
    speller, draws = Speller(codec), random.Random(seed)
    prompt = lru_cache(2)(speller.prompt)

    @cache  # the rows of a question share their blanks
    def query(text: str, name: str) -> Query:
        spelled = speller.name(text, name)
        return name_query(spelled.after(prompt(text)), len(spelled.ids))

    def rows(case: Case, label: int) -> Iterator[Row]:
        wrong = case.options[:label] + case.options[label + 1 :]
        names = [case.options[label], *draws.sample(wrong, min(RIVALS, len(wrong)))]
        given, blank = ([query(request.prompt, name) for name in names] for request in solver.requests(case))
        yield names_row(given, blank, spreads(names))

    return rows
