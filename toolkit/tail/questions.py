"""A multiple-choice question, what makes one valid, and where its key goes. Knows nothing of models or windows."""

import random
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from toolkit.core.records import LETTERS, Item, digest
from toolkit.tail.texts import content_words, words

OPTIONS = 6
POINTS_AT_PASSAGE = re.compile(
    r"\b(?:the|this) (?:\w+ )?(?:passage|excerpt|paragraph)\b|\b(?:this|given) (?:con)?text\b", re.I
)
CATCH_ALL = re.compile(r"\b(?:all|none|both|neither) of (?:the above|these|them)\b|^(?:both )?[A-F] and [A-F]$", re.I)
BY_PLACE = re.compile(  # names an option by its letter or its place
    r"\b(?:above|below)\W*$|\b(?i:option|choice|answer)s? \(?[A-Z1-9]\b|\b[A-Z]\)? (?:and|or|&) \(?[A-Z]\b"
)
GENERIC = {"following", "statement", "statements", "true", "false", "correct", "accurate", "best", "one", "author"}


@dataclass(frozen=True)
class Question:
    """`evidence` stands in the text at `offset` or, if `planted`, is inserted there. `answer` is the key's letter.

    Planted evidence holds the rival facts too, and has a line for each place in the window where some of them stand.
    """

    question: str
    choices: tuple[str, ...]
    answer: str
    evidence: str
    offset: int
    planted: bool = False
    kind: str = "written"
    opening: str = ""  # of a sentence that gives the answer, up to the option

    @property
    def right(self) -> str:
        return self.choices[LETTERS.index(self.answer)]

    @property
    def id(self) -> str:
        """It follows from the content, so it is the same in any build and under any order of the options."""
        return digest(self.question, sorted(self.choices), self.right, self.evidence)[:10]

    def item(self) -> Item:
        return Item(self.id, self.question, self.answer, self.choices)

    def keyed(self, letter: str) -> "Question":
        """The same question, with the right option swapped to this letter."""
        choices, old, new = list(self.choices), LETTERS.index(self.answer), LETTERS.index(letter)
        choices[old], choices[new] = choices[new], choices[old]
        return replace(self, choices=tuple(choices), answer=letter)

    def shuffled(self, seed: int) -> "Question":
        choices = random.Random(digest(seed, self.id)).sample(self.choices, len(self.choices))
        return replace(self, choices=tuple(choices), answer=LETTERS[choices.index(self.right)])


def malformed(question: str, choices: Sequence[str], answer: str) -> str | None:
    """Why this cannot be asked at all, if it cannot."""
    if not question.strip():
        return "the question is empty"
    if not all(choice.strip() for choice in choices):
        return "an option is empty"
    if len({" ".join(choice.casefold().split()).rstrip(".") for choice in choices}) < len(choices):
        return "two options are the same"
    if answer not in tuple(LETTERS[: len(choices)]):
        return f"the answer must be a letter from A to {LETTERS[len(choices) - 1]}, not {answer!r}"
    return None


def unfair(question: Question) -> str | None:
    """Why a well-formed question would not test finding its evidence in a long document, if it would not."""
    if POINTS_AT_PASSAGE.search(question.question):
        return "the question points at a passage that the reader cannot tell from the rest"
    if any(CATCH_ALL.search(choice) for choice in question.choices):
        return "an option refers to other options"
    right = set(content_words(question.right))
    if right and right <= set(words(question.question)):
        return "the question holds its own answer"
    if re.search(r"\bfollowing\b", question.question) and set(content_words(question.question)) <= GENERIC:
        return "the question names no subject"
    *others, longest = sorted(question.choices, key=len)
    if others and longest == question.right and len(longest) > max(2 * len(others[-1]), len(others[-1]) + 20):
        return "the right option stands out by its length"
    return None


def alike(one: str, other: str) -> bool:
    """Whether two options could both be right: the content words of one are all in the other, or nearly all shared."""
    a, b = (set(content_words(text) or words(text) or [text]) for text in (one, other))
    return a <= b or b <= a or len(a & b) >= 0.75 * len(a | b)


def balanced(questions: Sequence[Question], seed: int, *, keep: Collection[int] = ()) -> list[Question]:
    """Move as few keys as it takes for no letter to be right twice more than another; those in `keep` move last.

    Questions with as many options are balanced together. One whose options refer to each other is left as it is.
    """
    result, groups = list(questions), dict[int, list[int]]()
    for index, question in enumerate(questions):
        texts = (question.question, *question.choices)
        if not any(map(CATCH_ALL.search, question.choices)) and not any(map(BY_PLACE.search, texts)):
            groups.setdefault(len(question.choices), []).append(index)
    for size, group in groups.items():
        draws = random.Random(seed)
        letters = draws.sample(LETTERS[:size], size)
        movable = sorted(draws.sample(group, len(group)), key=lambda index: index in keep)
        counts = Counter(result[index].answer for index in group)
        while counts[most := max(letters, key=counts.__getitem__)] > 1 + min(map(counts.__getitem__, letters)):
            least = min(letters, key=counts.__getitem__)
            index = next(index for index in movable if result[index].answer == most)
            result[index] = result[index].keyed(least)
            counts.update({most: -1, least: 1})
    return result
