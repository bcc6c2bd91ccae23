"""What the solvers of decisions share: the shots, the case of a question, and what a model must be able to do."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from toolkit.backends import Backend
from toolkit.core.errors import InputError
from toolkit.core.records import Item, Json, digest
from toolkit.decisions.columns import ASKING
from toolkit.decisions.questions import Example, Question, show, state_hash
from toolkit.loaders.cells import quoted
from toolkit.runs.rows import Case
from toolkit.runs.wording import counted

VERBS = {"letters": "next_token", "names": "score"}  # what each readout needs of a backend
NEEDS = {"letters": "log-probabilities of the next token", "names": "log-probabilities of a given text"}


class Readout(ABC):
    """The shots are shown in an order set by their texts, since a file is often sorted by label."""

    name: ClassVar[str]

    def __init__(self, shots: Sequence[Example] = (), permutations: int = 0) -> None:
        self.shots = sorted((shot for shot in shots if shot.labels), key=lambda shot: state_hash(shot.state))
        self.permutations = permutations
        self._openings: dict[object, str] = {}

    @abstractmethod
    def prompt(self, state: str, question: Question) -> str:
        """Without the opening."""

    @abstractmethod
    def solved(self, state: str, question: Question, label: int, place: int) -> str:
        """The shot at this place among the shots."""

    @abstractmethod
    def options(self, question: Question) -> tuple[str, ...]:
        """As the model reads them. Raises InputError if it cannot."""

    def check(self, examples: Sequence[Example], *, labelled: bool = True) -> None:
        """Refuse, before any model loads, what cannot be read this way, and `labelled` examples that are shots."""
        asked = [(key, one.questions[key]) for one in examples for key in (one.labels if labelled else one.questions)]
        for key, question in asked:
            try:
                self.options(question)
            except InputError as error:
                raise InputError(f"question {quoted(key)}: {error}") from None
        answered = sorted({key for shot in self.shots for key in shot.labels})
        if answered and asked and not {key for key, _ in asked} & set(answered):
            raise InputError(f"the shots answer the question {quoted(answered[0])}, and not {quoted(asked[0][0])}")
        for key in answered:
            self._warn_of_strays(key, {question.titles for own, question in asked if own == key})
        shown = set(self.hashes() if labelled else ())
        if leaked := [at for at, one in enumerate(examples) if one.labels and state_hash(one.state) in shown]:
            raise InputError(
                f"the shots overlap with {counted(len(leaked), 'example')}, whose label the model would be shown: the "
                f"first is example {leaked[0]}, {quoted(show(examples[leaked[0]].state))}; take shots from another set"
            )

    def _warn_of_strays(self, key: str, offered: set[tuple[str, ...]]) -> None:
        """Unless the examples have options of their own, a shot's label should be one of theirs."""
        labels = {shot.questions[key].titles[shot.labels[key]] for shot in self.shots if key in shot.labels}
        if len(offered) == 1 and (strays := labels.difference(*offered)):
            warnings.warn(
                f"the shots show the label {quoted(min(strays))}, which is no option of question {quoted(key)}; load "
                "them with the same type= and options= as the examples",
                stacklevel=4,
            )

    def ready(self, model: Backend) -> None:
        if VERBS[self.name] not in (verbs := model.verbs):
            has = [f'readout="{name}"' for name, verb in VERBS.items() if verb in verbs]
            fix = f"it has only {has[0]}" if has else "it only generates, and has no readout"
            raise InputError(
                f"{model.name} cannot {VERBS[self.name]}, so it cannot read {self.name}, which takes "
                f"{NEEDS[self.name]}; {fix}. A local model has both letters and names"
            )

    def hashes(self) -> list[str]:
        return [state_hash(shot.state) for shot in self.shots]

    def describe(self) -> Json:
        """How it differs from ster's reading, which is of letters without shots."""
        told = [
            (show(shot.state), key, show(shot.questions[key].instructions), shot.questions[key].titles[label])
            for shot in self.shots
            for key, label in shot.labels.items()
        ]
        shots = {"count": len(self.shots), "sha256": digest(told)} if told else None
        return {"readout": self.name, "shots": shots} if told or self.name != "letters" else {}

    def pose(self, example: int, key: str, question: Question, state: object, gold: str = "", **known: object) -> Case:
        item = Item(f"{example}/{key}", show(question.instructions), gold, question.titles)
        place = {"example": example, "question_id": key, "type": question.type, "missing_letters": 0}
        asked = {"state": show(state), "state_hash": state_hash(state)}
        known = place | asked | {"options": list(question.titles), "names": list(question.names)} | known
        if (alike := (key, item.question, question.texts)) not in self._openings:
            self._openings[alike] = self.opening(key, question)
        prompt = self._openings[alike] + self.prompt(show(state), question)
        return Case(item, prompt, options=self.options(question), known=known)

    def opening(self, key: str, question: Question) -> str:
        """The start of the prompt, which every decision on this question has in common."""
        shots = (shot for shot in self.shots if key in shot.labels)
        return "".join(
            self.solved(show(shot.state), *_as_asked(shot.questions[key], shot.labels[key], question), place) + "\n\n"
            for place, shot in enumerate(shots)
        )


def _as_asked(own: Question, label: int, asked: Question) -> tuple[Question, int]:
    """A table of shots may hold only some of the labels, and no wording of the question; those asked fill them in."""
    wording = asked.instructions if own.instructions in ASKING.values() else own.instructions
    if set(own.titles) <= set(asked.titles):
        own, label = asked, label if own.titles == asked.titles else asked.titles.index(own.titles[label])
    return replace(own, instructions=wording), label
