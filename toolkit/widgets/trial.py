"""The box that puts a decision's questions to a text of one's own."""

import warnings
from typing import TYPE_CHECKING, cast

import ipywidgets as w
import pandas as pd

from toolkit.backends import Backend
from toolkit.core.errors import EvalbookError
from toolkit.core.files import PathLike
from toolkit.core.records import Json
from toolkit.widgets.markup import MUTED, block, problem, table

if TYPE_CHECKING:
    from toolkit.decisions import Calibration
    from toolkit.decisions.examples import ExampleSource
    from toolkit.decisions.questions import Example, Question
    from toolkit.decisions.scaling import Scaling

LISTED = 8  # options whose probabilities are shown


class Trial(w.VBox):
    def __init__(self, model: Backend | str, example: "Example", scaling: "Scaling", reading: Json) -> None:
        from toolkit.decisions.questions import show

        self._model, self._example, self._scaling, self._reading = model, example, scaling, reading
        self.state = w.Textarea(show(example.state), rows=3, layout=w.Layout(width="auto", max_width="50em"))
        self.button, self.answer = w.Button(description="Decide", icon="play"), w.HTML()
        self.button.on_click(self._decide)
        super().__init__([self.state, self.button, self.answer])
        self._decide()

    def _decide(self, _: object = None) -> None:
        from toolkit.decisions import decide

        request = self._example.document() | {"state": self.state.value}
        self.button.disabled = True
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                found = cast(Json, decide(self._model, request, calibration=self._scaling, **self._reading))
            rows = [_row(self._example.questions[key], answer) for key, answer in found["answers"].items()]
            notices = [*(one.message for one in caught if one.category is UserWarning), *found.get("notes", [])]
            self.answer.value = _table(pd.DataFrame(rows)) + "".join(block(notice, MUTED) for notice in notices)
        except EvalbookError as error:
            self.answer.value = problem(error)
        finally:
            self.button.disabled = False


def try_state(
    model: Backend | str,
    examples: "ExampleSource",
    *,
    calibration: "Calibration | PathLike | Json | None" = None,
    readout: str | None = None,
    shots: "ExampleSource | None" = None,
) -> Trial:
    """A text box that puts the first example's questions to a text of your own.

    Args:
        model: A backend, or a model's name.
        examples: Anything that `load_examples` takes.
        calibration: A result of `calibrate`, its document or its file.
        readout, shots: As in `tk.decisions.decide`. By default the readout is the calibration's.

    Returns:
        The widget.

    Example:
        >>> tk.widgets.decisions.try_state(model, "demo")
    """
    from toolkit.decisions import load_examples
    from toolkit.decisions.scaling import Scaling

    scaling = Scaling.read(calibration)
    reading = {"permutations": scaling.permutations or 0, "readout": readout or scaling.readout, "shots": shots}
    return Trial(model, load_examples(examples)[0], scaling, reading)


def _row(question: "Question", answer: Json) -> dict[str, str]:
    chances = [answer["noul"], 1 - answer["noul"]] if "noul" in answer else list(answer["probabilities"].values())
    shown = sorted(zip(question.titles, chances, strict=True), key=lambda pair: -pair[1] * (len(chances) > LISTED))
    row = {
        "question": str(question.instructions),
        "answer": question.titles[chances.index(max(chances))],
        "probabilities": some([f"{title} {p:.0%}" for title, p in shown], LISTED),
    }
    if "set" in answer:
        held = [question.titles[question.index(label)] for label in answer["set"]]
        row |= {"act on it": "yes" if answer["accept"] else "no", "conformal set": some(held, 26)}
    return row


def _table(rows: pd.DataFrame) -> str:
    cells = rows.map(lambda cell: f"{cell:.1%}" if isinstance(cell, float) else cell)
    return table(list(rows), cells.to_numpy().tolist())


def some(texts: list[str], most: int) -> str:
    return ", ".join(texts[:most]) + f", and {len(texts) - most} more" * (len(texts) > most)
