"""The solver that scores each option's name after the text. Knows no label or temperature."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import ClassVar

import numpy as np
from scipy.special import log_softmax

from toolkit.backends import Backend
from toolkit.core.errors import InputError
from toolkit.core.notes import Note
from toolkit.core.records import Json
from toolkit.decisions.questions import Question, show
from toolkit.decisions.readout import Readout
from toolkit.loaders.cells import quoted
from toolkit.runs.rows import Case, Row, failed

# No chat template, and no list of the options: each made a small model worse, and a list need not fit the context.
ANSWER = "Text: {state}\nQuestion: {question}\nAnswer:"
PROMPTS = {"choice": "{question}\n\nText: {state}\n{cue}:", "score": ANSWER, "noul": ANSWER}
BLANK = "N/A"  # a text that says nothing, after which a name's score is the model's prior
END = "\n"


@dataclass(frozen=True)
class NamesRequest:
    """The summed log-probability of each continuation. Its value is {"scores", "tokens"}, the second being all read."""

    chat: ClassVar[bool] = False

    prompt: str
    continuations: tuple[str, ...]
    shots: bool  # whether the prompt starts with some
    blank: bool = False


class Names(Readout):
    """A name's score is its log-probability after the text, less that after a blank one, over its `spreads`."""

    name = "names"
    _model: Backend

    def ready(self, model: Backend) -> None:
        super().ready(model)
        self._model = model

    def prompt(self, state: str, question: Question) -> str:
        return self._written(question.type, show(question.instructions), state)

    def _written(self, kind: str, question: str, state: str) -> str:
        """A small model does better after "Label" with no shots, and after "Category" with some."""
        return PROMPTS[kind].format(question=question, state=state, cue="Category" if self.shots else "Label")

    def solved(self, state: str, question: Question, label: int, place: int) -> str:
        return self.prompt(state, question) + self.options(question)[label].removesuffix(END)

    def options(self, question: Question) -> tuple[str, ...]:
        return continuations(question.titles)

    def opening(self, key: str, question: Question) -> str:
        return self._legend(key, question) + super().opening(key, question)

    def requests(self, case: Case) -> list[NamesRequest]:
        written = partial(self._written, case.known["type"], case.item.question)
        blank = str(case.prompt).removesuffix(written(state=case.known["state"])) + written(state=BLANK)
        asked = NamesRequest(str(case.prompt), case.options, bool(self.shots))
        return [asked, replace(asked, prompt=blank, blank=True)]

    def read(self, case: Case, values: Sequence[Json]) -> Row:
        given, blank = scores = np.array([value["scores"] for value in values], float)
        if not np.isfinite(scores).all():
            return failed("error", "the names' log-probabilities are not numbers")
        logits = log_softmax((given - blank) / spreads(case.options))
        return {"status": "ok", "orders": [], "logprobs": given.tolist(), "logits": logits.tolist()}

    def _legend(self, key: str, question: Question) -> str:
        """What the options mean, where that is given and leaves half of the context for the rest."""
        lines = [
            name.removesuffix(END)[1:] + text.removeprefix(show(title))
            for name, title, text in zip(self.options(question), question.titles, question.texts, strict=True)
            if text != show(title)
        ]
        legend = "\n".join(["What the answers mean:", *lines, "\n"]) if lines else ""
        limit = legend and self._model.context_limit
        if not limit or (self._model.count_tokens(legend) or len(legend) / 3) <= limit / 2:
            return legend
        text = f"The options' descriptions in question {quoted(key)} would fill over half of the context"
        warnings.warn(Note("no_descriptions", f"{text}, so the model was not shown them."), stacklevel=2)
        return ""


@lru_cache(256)
def continuations(titles: tuple[str, ...]) -> tuple[str, ...]:
    """The options as words. Those that would then read alike stay as they are written.

    Where one begins another it could never be the less likely, so each is then scored with the end of its line.
    """
    words = [_words(title) for title in titles]
    counts = Counter(words)
    spoken = [said if said and counts[said] == 1 else show(title) for said, title in zip(words, titles, strict=True)]
    if repeated := [said for said, count in Counter(spoken).items() if count > 1]:
        raise InputError(f"two options are called {quoted(repeated[0])}, so their names cannot tell them apart")
    nested = any(later.startswith(first) for first, later in pairwise(sorted(map(str.casefold, spoken))))
    return tuple(f" {said}{END * nested}" for said in spoken)


def spreads(names: Sequence[str]) -> list[float]:
    """Each word adds its own noise to a score, which would let long names win and lose by more than short ones."""
    return [math.sqrt(len(name.split())) for name in names]


def _words(title: str) -> str:
    """`card_arrival` and `PlayMusic` come apart; `iPhone` and `e-mail` do not."""
    return " ".join(re.sub(r"_|(?<=[A-Za-z][a-z])(?=[A-Z][a-z]{2})(?<!Mc)", " ", show(title)).split())
