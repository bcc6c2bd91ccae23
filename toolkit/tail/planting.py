"""The kinds of planted question: their facts, and how deep each fact goes. Knows no model and no token.

Questions come in sets. A set has one list of options and a question for each option, and all of them are asked of the
same window. So a reader that ignores the question is right once in each set, whatever else it goes by.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from typing import NamedTuple

from toolkit.core.checks import whole_number
from toolkit.core.errors import InputError
from toolkit.core.records import LETTERS, digest
from toolkit.tail.facts import ASSOCIATIONS, CHAINS, EVENTS, FACTS
from toolkit.tail.questions import OPTIONS, Question

RIVALS = OPTIONS - 1
MOST_RIVALS = {"no_overlap": 7}  # otherwise, as many as there are letters for


class Names:
    """Names and numbers of one length, none of which is in the text or is given out twice."""

    def __init__(self, text: str, draws: random.Random) -> None:
        self.draws, self._folded, self._used = draws, text.casefold(), set[str]()

    def several(self, count: int, number: bool = False) -> list[str]:
        return [self._fresh(number) for _ in range(count)]

    def _fresh(self, number: bool) -> str:
        draws = self.draws
        for tries in range(1000):
            extra = (tries + len(self._used) // 1000) // 10  # longer, where the short ones are taken
            syllables = (draws.choice("bdfgklmnprstvz") + draws.choice("aeiou") for _ in range(3 + extra))
            made = (
                str(draws.randrange(10 ** (4 + extra), 10 ** (5 + extra)))
                if number
                else "".join(syllables) + draws.choice("klnrs")
            )
            if made not in self._used and made not in self._folded:
                break
        self._used.add(made)
        return made.capitalize()


class FactSet(NamedTuple):
    """A group's sentences stand together. `asked` gives each option's question, in the order of the facts."""

    groups: list[list[str]]
    asked: dict[str, str]


def _lookup(form: Sequence[str], names: Names, size: int) -> FactSet:
    """Half of the questions are paraphrases, which keep little more than the name."""
    fact, *phrasings = form
    subjects, values = names.several(size), names.several(size, "{n}" in fact)
    phrased = names.draws.sample([phrasings[index % 2] for index in range(size)], size)
    return FactSet(
        [[fact.format(x=x, n=value, v=value) for x, value in zip(subjects, values, strict=True)]],
        {value: question.format(x=x) for x, value, question in zip(subjects, values, phrased, strict=True)},
    )


def _no_overlap(form: Sequence[str], names: Names, size: int) -> FactSet:
    fact, question, pairs = form
    people = dict(zip(names.several(size), names.draws.sample(pairs.split("; "), size), strict=True))
    return FactSet(
        [[fact.format(pair.split(": ")[0], v=name) for name, pair in people.items()]],
        {name: question.format(pair.split(": ")[1]) for name, pair in people.items()},
    )


def _multi_hop(form: Sequence[str], names: Names, size: int) -> FactSet:
    """One chain has the same place among the first links as among the second, which is what chance would give."""
    first, second, question = form
    chains = [dict(zip("xyv", names.several(3), strict=True)) for _ in range(size)]
    moved = names.draws.sample(range(size), size - 1 if size > 2 else names.draws.choice([0, 2]))
    swaps = dict(zip(moved, moved[1:] + moved[:1], strict=True))
    return FactSet(
        [[first.format(**chains[swaps.get(n, n)]) for n in range(size)], [second.format(**one) for one in chains]],
        {one["v"]: question.format(**one) for one in chains},
    )


def _count(form: Sequence[str], names: Names, size: int) -> FactSet:
    """One person has one event, the next two, and so on. A person's events fall in equal parts of the whole."""
    fact, question = form
    people = dict(enumerate(names.several(size), 1))
    events = sorted(((part + names.draws.random()) / n, x) for n, x in people.items() for part in range(n))
    return FactSet(
        [[fact.format(x=x, v=v)] for (_, x), v in zip(events, names.several(len(events)), strict=True)],
        {str(n): question.format(x=x) for n, x in people.items()},
    )


Maker = Callable[[Sequence[str], Names, int], FactSet]
SETS: dict[str, tuple[Maker, Sequence[Sequence[str]]]] = {
    "lookup": (_lookup, FACTS),
    "no_overlap": (_no_overlap, ASSOCIATIONS),
    "multi_hop": (_multi_hop, CHAINS),
    "count": (_count, EVENTS),
}
KINDS = (*SETS, "single")


def checked_kinds(kind: Iterable[str] | str | None, rivals: int | None) -> tuple[list[str], int]:
    """The kinds that are asked for, each once, and the number of rivals. A look-up with none is the single fact."""
    given = list(kind) if isinstance(kind, Iterable) and not isinstance(kind, str) else [kind or "lookup"]
    kinds = list(dict.fromkeys(str(name).strip().lower().replace("-", "_") for name in given))
    if not kinds or not set(kinds) <= set(KINDS):
        raise InputError(f"kind must be one or more of {', '.join(KINDS)}, not {kind!r}")
    if kinds == ["single"] and rivals:
        raise InputError('kind "single" has no rivals; leave rivals out, or choose another kind')
    if kinds == ["single"] or (kinds == ["lookup"] and rivals == 0):
        return ["single"], 0
    for name in kinds:
        if rivals is not None and name in SETS:
            rivals = whole_number(f'rivals of kind "{name}"', rivals, 1, MOST_RIVALS.get(name, len(LETTERS) - 1))
    return kinds, RIVALS if rivals is None else rivals


def plant(
    text: str, offsets: Sequence[int], kinds: Sequence[str], count: int, rivals: int, seed: int
) -> list[Question]:
    """`count` questions of each kind. Each kind takes the offsets from the first on, and so has the same filler."""
    questions: list[Question] = []
    keys = Counter[int]()
    for kind in kinds:
        if kind == "single":
            questions += _singles(text, offsets, count, seed)
            continue
        names, size = Names(text, draws := random.Random(digest(seed, kind))), rivals + 1
        make, forms = SETS[kind]
        for done, form, offset in zip(range(0, count, size), cycle(draws.sample(forms, len(forms))), cycle(offsets)):
            groups, asked = make(form, names, size)
            evidence = "\n".join(" ".join(group) + " " for group in groups)
            values = _chosen_first(list(asked), wanted := min(size, count - done), draws)
            places = sorted(draws.sample(range(size), size), key=keys.__getitem__)  # the rarest keys go first
            choices = tuple(value for _, value in sorted(zip(places, values, strict=True)))
            keys.update(places[:wanted])
            for value, place in zip(values[:wanted], places, strict=False):
                question, opening = _parted(asked[value])
                questions.append(Question(question, choices, LETTERS[place], evidence, offset, True, kind, opening))
    return questions


def _chosen_first(values: list[str], wanted: int, draws: random.Random) -> list[str]:
    """Where only part of a set is asked, its first and last facts are among those if that is nearer to chance."""
    ends, large = (values[0], values[-1]), 2 * wanted >= len(values)
    ordered = sorted(draws.sample(values, len(values)), key=lambda value: (value in ends) != large)
    return draws.sample(ordered[:wanted], wanted) + ordered[wanted:]


def _singles(text: str, offsets: Sequence[int], count: int, seed: int) -> Iterable[Question]:
    """One fact each, whose wrong options are nowhere. Every second question is a paraphrase."""
    names = Names(text, random.Random(seed))
    forms = names.draws.sample(FACTS, len(FACTS))
    for index, (fact, *phrasings), offset in zip(range(count), cycle(forms), cycle(offsets)):
        [name], choices = names.several(1), tuple(names.several(OPTIONS, "{n}" in fact))
        evidence = fact.format(x=name, n=choices[0], v=choices[0]) + " "
        question, _ = _parted(phrasings[index % 2].format(x=name))
        yield Question(question, choices, "A", evidence, offset, True, "single").shuffled(seed)


def _parted(wording: str) -> tuple[str, str]:
    question, _, opening = wording.partition("? ")
    return f"{question}?", opening


def spread(question: Question, depth: int) -> list[float]:
    """The depth of each line of the evidence, for the kinds whose lines stand apart."""
    if question.planted and question.kind == "multi_hop":
        return [(depth + 50) % 100, depth]
    if question.planted and question.kind == "count":
        before = (lines := question.evidence.count("\n") + 1) // 2
        after = lines - before - 1
        return [
            *(depth * (step + 0.5) / (before + 0.5) for step in range(before)),
            *(depth + (100 - depth) * step / (after + 0.5) for step in range(after + 1)),
        ]
    return []
