"""`decide`: a request in, the probabilities of its answers out."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import TypeAlias

from toolkit.backends import Model
from toolkit.core.errors import BackendError
from toolkit.core.files import PathLike
from toolkit.core.notes import noting
from toolkit.core.records import Json
from toolkit.decisions.asking import Reader, place, refuse_long, solver_for
from toolkit.decisions.examples import ExampleSource, load_request
from toolkit.decisions.letters import missing_notes
from toolkit.decisions.questions import Example
from toolkit.decisions.scaling import CalibrationSource, Scaling
from toolkit.decisions.streams import Distinct
from toolkit.decisions.unlabelled import TextSource, load_texts, prior
from toolkit.runs.runner import Job, answer
from toolkit.runs.wording import mass_notes

Request: TypeAlias = "Json | PathLike | bytes | Example"


def decide(
    model: Model,
    request: "Request | Sequence[Request]",
    *,
    calibration: CalibrationSource = None,
    permutations: int = 0,
    explain: bool = False,
    readout: str = "letters",
    shots: "ExampleSource | None" = None,
    unlabelled: TextSource = None,
) -> Json | list[Json]:
    """Answer each question about a state with probabilities, by the options' letters or names. Nothing is generated.

    Args:
        model: A backend, or anything that `tk.backend` takes.
        request: {"state", "questions"} as a dict, JSON text or a file; or a list of those, which are run together.
        calibration: A result of `calibrate`, its document or its file.
        permutations: The cyclic orders in which each question's options are shown under letters; 0 means all.
        explain: Add what each order gave, or each name's log-probability.
        readout: "letters" shows the options under letters; "names" scores each option's name, and takes any number.
        shots: Labelled examples to put in the prompt: anything that `load_examples` takes.
        unlabelled: Texts like those to be decided, over which the model's prior over the options is averaged and taken
            out: a list, a table, or a .txt file with one a line.

    Returns:
        ster's answer document, or a list of them for a list.

    Example:
        >>> asked = {"urgent": {"type": "noul", "instructions": "Must we act today?"}}
        >>> tk.decisions.decide(model, {"state": "The lift is stuck.", "questions": asked})["answers"]
    """
    from toolkit.compat import ster

    solver, scaling = solver_for(readout, shots, permutations), Scaling.read(calibration)
    if isinstance(request, list | tuple):
        lone, requests = False, [load_request(one, f"request {index}") for index, one in enumerate(request)]
    else:
        lone, requests = True, [load_request(request)]
    texts = load_texts(unlabelled)
    solver.check(requests, labelled=False)
    scaling.check_reading(solver.describe(), unlabelled=bool(texts))
    reader = Reader.of(model, solver)
    scaling.check(about := reader.about)
    with noting("reading") as cautions:
        reader.cautions()
        groups = [
            [solver.pose(index, key, question, one.state) for key, question in one.questions.items()]
            for index, one in enumerate(requests)
        ]
    if texts:
        scaling = Scaling(**prior(reader.unlabelled([replace(one, labels={}) for one in requests], texts, False)))
    asked = Distinct(reader.front)
    job = Job("questions", asked, solver, [*chain(*groups)], on_row=lambda _, row: refuse_long(row, solver, lone=lone))
    rows = answer(job)
    if failure := next((row for row in rows if row["status"] != "ok"), None):
        raise BackendError(f"{reader.model.name}, {place(failure, lone=lone)}: {failure['error']}")
    for note in missing_notes(sum(row["missing_letters"] for row in rows)):
        warnings.warn(note, stacklevel=2)
    documents, answers, rule = [], (row | scaling.answer(row) for row in rows), scaling.model_dump()
    for one, cases in zip(requests, groups, strict=True):
        own, tokens = [*islice(answers, len(cases))], reader.input_tokens([cases], asked.outcomes)
        notes = cautions + mass_notes([row["option_mass"] for row in own if "option_mass" in row])
        documents.append(ster.answer_document(one.questions, own, about, rule, tokens, notes, explain=explain))
    return documents[0] if lone else documents
