"""The solver that reads the options' letters, over cyclic orders. Knows no label or temperature."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from toolkit.core.errors import InputError
from toolkit.core.notes import Note
from toolkit.core.records import LETTERS, NextTokenRequest
from toolkit.decisions.questions import Question, cyclic_prompts, show
from toolkit.decisions.readout import Readout
from toolkit.metrics.calibration import Floats
from toolkit.runs.rows import Case, Row, failed

LOWEST = math.log(np.finfo(float).tiny)
TOP = 20  # log-probabilities that a server gives

COLUMNS = {
    "example": "int64",
    "question_id": "str",
    "type": "str",
    "state": "str",
    "state_hash": "str",
    "options": "object",
    "names": "object",
    "orders": "object",  # each order's log-probabilities, by option; names have no order
    "logits": "object",  # their mean; or the names' scores, as log-probabilities
    "missing_letters": "int64",  # those that a server left out of its top log-probabilities
    "option_mass": "float64",  # the letters' share of the next token's probability, averaged over the orders
}


class CyclicLetters(Readout):
    """A request for each of the first `permutations` orders of a question's options; 0 means all."""

    name = "letters"

    def prompt(self, state: str, question: Question) -> str:
        return question.prompts(state, 1)[0]

    def solved(self, state: str, question: Question, label: int, place: int) -> str:
        """The right option moves one letter on from shot to shot, so that the shots favour none."""
        size = len(texts := self.options(question))
        shift = (label - place) % size
        return f"{cyclic_prompts(state, show(question.instructions), texts, 0)[shift]} {LETTERS[place % size]}"

    def options(self, question: Question) -> tuple[str, ...]:
        if (size := len(question.texts)) > len(LETTERS):
            raise InputError(f'letters stand for 2 to {len(LETTERS)} options, not {size}; pass readout="names"')
        return question.texts

    def requests(self, case: Case) -> list[NextTokenRequest]:
        prompts = cyclic_prompts(case.known["state"], case.item.question, case.options, self.permutations)
        opening = str(case.prompt).removesuffix(prompts[0])
        return [NextTokenRequest(opening + prompt, tuple(LETTERS[: len(case.options)])) for prompt in prompts]

    def read(self, case: Case, values: Sequence[Sequence[float | None]]) -> Row:
        seen = [value for order in values for value in order if value is not None]
        row = {"missing_letters": sum(map(len, values)) - len(seen)}
        if not seen:
            return row | failed("error", "no option's letter is in the server's top log-probabilities")
        orders = np.array([np.roll(_among_letters(order), shift) for shift, order in enumerate(values)])
        if not np.isfinite(orders).all():
            return failed("error", "the letters' log-probabilities are not numbers")
        return row | {
            "status": "ok",
            "orders": orders.tolist(),
            # Summed in sorted order, options that differ only in their turn at each letter tie exactly.
            "logits": np.sort(orders, axis=0).mean(axis=0).tolist(),
            "option_mass": min(sum(map(math.exp, seen)) / len(values), 1.0),
        }


def missing_notes(count: int) -> list[Note]:
    text = (
        f"{count} option letters fell outside the server's top log-probabilities. Each was given half the most that it "
        "could have had, so these probabilities are approximate."
    )
    return [Note("missing_letters", text)] if count else []


def _among_letters(values: Sequence[float | None]) -> Floats:
    """Log-probabilities among the offered letters. One outside the top is below all inside it, seen by us or not."""
    found = [max(value, LOWEST) for value in values if value is not None]
    rest = max(1 - sum(map(math.exp, found)), 1e-12) / TOP
    unseen = min([*found, math.log(rest)]) - math.log(2)
    return log_softmax([unseen if value is None else max(value, LOWEST) for value in values])
