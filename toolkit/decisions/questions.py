"""Typed questions about a state: ster's request, checked, and its prompts. Knows no file and no model."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from unicodedata import normalize

from toolkit.core.errors import InputError
from toolkit.core.records import LETTERS, Json, digest
from toolkit.loaders.cells import quoted

MOST_OPTIONS = 10_000
TYPES = ("choice", "score", "noul")
# The state comes first, so that all of its questions and orders share it as a prefix.
PROMPT = "Read the text, then answer with the letter of the best option.\n\nText: {}\n\nQuestion: {}\n{}\nAnswer:"


def show(value: object) -> str:
    """A JSON value as the model sees it."""
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return text.encode(errors="replace").decode()  # JSON can carry half a surrogate pair


def as_integer(value: object) -> object:
    """pandas writes a column of whole numbers as 1.0 once one of them is missing."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def state_hash(state: object) -> str:
    """Tells whether two sets share a state, whatever its case and spacing, without keeping its text."""
    return digest(normalize("NFKC", show(state)).casefold().split())[:12]


def cyclic_prompts(state: str, question: str, texts: Sequence[str], permutations: int) -> list[str]:
    """One for each cyclic order: shift s puts option (j + s) mod n under letter j."""
    size = len(texts)
    return [
        PROMPT.format(state, question, "\n".join(f"{LETTERS[j]}. {texts[(j + shift) % size]}" for j in range(size)))
        for shift in range(min(permutations or size, size))
    ]


@dataclass(frozen=True)
class Question:
    """`names` are the options as answers spell them and `texts` as the model reads them, in canonical order."""

    type: str
    instructions: object
    criteria: Any  # levels in a list, options in an object, or None, by the type
    names: tuple[str, ...]
    texts: tuple[str, ...]

    @classmethod
    def parse(cls, raw: object) -> "Question":
        if not isinstance(raw, Mapping) or raw.get("type") not in TYPES:
            given = f", not {quoted(raw['type'])}" if isinstance(raw, Mapping) and raw.get("type") else ""
            raise InputError(f"a question is an object whose type is one of {', '.join(TYPES)}{given}")
        kind, criteria = raw["type"], raw.get("criteria")
        if not show(raw.get("instructions")).strip():
            raise InputError("the instructions are blank")
        if kind == "score":
            if isinstance(criteria, Mapping) and set(criteria) == set(map(str, range(len(criteria)))):
                criteria = [criteria[str(level)] for level in range(len(criteria))]
            if not isinstance(criteria, list):
                raise InputError("the criteria of a score are a list of levels, lowest first")
            names, texts = list(map(str, range(len(criteria)))), list(map(show, criteria))
        elif kind == "choice":
            if not isinstance(criteria, Mapping):
                raise InputError("the criteria of a choice are an object from each name to a description or null")
            names = sorted(criteria)
            texts = [_described(name, criteria[name]) for name in names]
        else:
            if not isinstance(criteria, Mapping | None):
                raise InputError('the criteria of a noul are an object with the keys "true" and "false"')
            sides = {key.lower(): value for key, value in (criteria or {}).items()}
            names, texts = (
                ["true", "false"],
                [_described("yes", sides.get("true")), _described("no", sides.get("false"))],
            )
        if not 2 <= len(names) <= MOST_OPTIONS:
            raise InputError(f"a question needs 2 to {MOST_OPTIONS:,} options, not {len(names)}")
        if not all(text.strip() for text in [*names, *texts]):
            raise InputError(f"{'a level' if kind == 'score' else 'an option name'} is blank")
        return cls(kind, raw["instructions"], criteria, tuple(names), tuple(texts))

    @property
    def labels(self) -> Sequence[bool | int | str]:
        """The options as ster's `answers` hold them."""
        if self.type == "noul":
            return [True, False]
        return list(range(len(self.names))) if self.type == "score" else list(self.names)

    @property
    def titles(self) -> tuple[str, ...]:
        """The options as tables and figures call them."""
        return {"noul": ("yes", "no"), "score": self.texts}.get(self.type, self.names)

    def index(self, label: object, *, spelled: bool = False) -> int:
        """The option that a label means. With `spelled`, "true" and "1" count as well as true and 1."""
        label = as_integer(label)
        for index, (name, known) in enumerate(zip(self.names, self.labels, strict=True)):
            if (type(label) is type(known) and label == known) or (spelled and label == name):
                return index
        options = ", ".join(json.dumps(known, ensure_ascii=False) for known in self.labels[:30])
        options += ", ..." * (len(self.names) > 30)
        raise InputError(
            f"the label {json.dumps(label, ensure_ascii=False)[:80]} is not one of the options ({options})"
        )

    def prompts(self, state: object, permutations: int) -> list[str]:
        return cyclic_prompts(show(state), show(self.instructions), self.texts, permutations)

    def document(self) -> Json:
        criteria = {} if self.criteria is None else {"criteria": self.criteria}
        return {"type": self.type, "instructions": self.instructions, **criteria}


@dataclass(frozen=True)
class Example:
    """A state and its questions, sorted by id. `labels` and `soft` go by the options' canonical order."""

    state: object
    questions: Mapping[str, Question]
    labels: Mapping[str, int] = field(default_factory=dict)
    soft: Mapping[str, list[float]] = field(default_factory=dict)
    labelled_by: str | None = None  # the model, where one made the labels

    @classmethod
    def request(cls, raw: object) -> "Example":
        if not isinstance(raw, Mapping):
            raise InputError('a request is an object with "state" and "questions"')
        if not show(raw.get("state")).strip():
            raise InputError("the state is missing or blank")
        return cls(raw["state"], parse_questions(raw.get("questions")))

    @classmethod
    def labelled(cls, raw: Any) -> "Example":
        """ster's flat or nested example. `gold`, as typed-decisions has it, brings soft labels and labels as text."""
        asked = cls.request(raw.get("request", raw) if isinstance(raw, Mapping) else raw)
        given: list[Any] = [{} if raw.get(key) is None else raw[key] for key in ("answers", "gold")]
        answers, gold = given
        if not isinstance(answers, Mapping):
            raise InputError("the answers are an object from question id to label")
        gold = {key: part for key, part in gold.items() if isinstance(part, Mapping)} if isinstance(gold, dict) else {}
        labels, soft = {}, {}
        for key, label in ({key: part["label"] for key, part in gold.items() if "label" in part} | {**answers}).items():
            if key not in asked.questions:
                raise InputError(f"there is a label for {quoted(key)}, a question that is not asked")
            try:
                labels[key] = asked.questions[key].index(label, spelled=key in gold)
                if (shares := gold.get(key, {}).get("probabilities")) is not None:
                    soft[key] = _soft(shares, asked.questions[key])
            except InputError as error:
                raise InputError(f"question {quoted(key)}: {error}") from None
        maker = raw.get("labelled_by_model")
        return cls(asked.state, asked.questions, dict(sorted(labels.items())), soft, str(maker) if maker else None)

    def document(self) -> Json:
        """ster's flat example. ster passes over the last two keys."""
        asked = self.questions
        gold = {key: {"probabilities": dict(zip(asked[key].names, p, strict=True))} for key, p in self.soft.items()}
        return {
            "state": self.state,
            "questions": {key: question.document() for key, question in asked.items()},
            "answers": {key: asked[key].labels[index] for key, index in self.labels.items()},
            **{key: value for key, value in [("gold", gold), ("labelled_by_model", self.labelled_by)] if value},
        }


def parse_questions(raw: object) -> dict[str, Question]:
    if not isinstance(raw, Mapping) or not raw:
        raise InputError('there is no question: "questions" is an object from id to question, with at least one')
    questions = {}
    for key in sorted(raw):
        if not key.strip():
            raise InputError("a question id is blank")
        try:
            questions[key] = Question.parse(raw[key])
        except InputError as error:
            raise InputError(f"question {quoted(key)}: {error}") from None
    return questions


def _described(name: str, description: object) -> str:
    return f"{show(name)}: {show(description)}" if show(description).strip() else show(name)


def _soft(shares: object, question: Question) -> list[float]:
    if isinstance(shares, Mapping) and set(shares) <= set(question.names):
        values = [shares.get(name, 0) for name in question.names]
        if all(isinstance(v, int | float) and v >= 0 for v in values) and math.isclose(sum(values), 1, abs_tol=0.05):
            return [value / sum(values) for value in values]
    raise InputError("the soft label must give its options probabilities that sum to 1")
