"""llama-eval's state file: all three of its layouts read, the current one written. Knows no model and no grader.

Ours add an `evalbook` key, to the file and to each case, with what that layout has no place for.
"""

import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from toolkit.core.errors import InputError
from toolkit.core.files import MAX_SAVED_BYTES, check_version, read_bytes
from toolkit.core.notes import Note, as_stored, restored
from toolkit.core.records import Item, Json, Sampling, split_reasoning
from toolkit.evaluation.result import EvalRun
from toolkit.metrics.standard import SCORE
from toolkit.runs.rows import COLUMNS, PENDING, Case, Row, failed, scored, table
from toolkit.runs.storage import first_fault
from toolkit.tasks.stored import stored_task

VERSION = 2
FINISH, TOO_LONG, ERROR = "error: finish_reason=", "error: too long: ", "error: "
BEGUN = Note("imported", "Begun by llama-eval.")
CUT_GOLDS = Note(
    "cut_golds",
    "llama-eval cuts a gold answer such as 2,125 to 2; regrade(items=tk.load('gsm8k')) takes the right ones.",
)


class Extra(BaseModel, extra="allow"):
    """What we add to a case, with any columns that its solver or its metrics gave it."""

    id: str = ""
    question: str | None = None
    choices: list[str] = []
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    reasoning_tokens: int | None = None
    metadata: Json = {}


class Named(BaseModel):
    name: str
    models: list[Json] = []


class Provenance(BaseModel):
    """The parts that showing or resuming a run rests on."""

    model: Named
    data: Named
    sampling: Json
    grader_flags: dict[str, str] = {}
    system: str | None = None
    seed: int = 0
    seconds: float = 0
    planned: int = 0


class StoredCase(BaseModel, coerce_numbers_to_str=True):
    task_id: str = Field(validation_alias=AliasChoices("task_id", "case_id"), pattern=r"_\d+_\d+$")
    status: str
    prompt: str | None = None
    expected: str | None = Field(None, validation_alias=AliasChoices("expected", "gold"))
    response: str | None = Field(None, validation_alias=AliasChoices("response", "pred"))
    answer: str | None = Field(None, validation_alias=AliasChoices("answer", "extracted"))
    correct: bool | None = False
    grader_log: Json | None = None
    tokens: int | None = None
    tps_gen: float | None = None
    t_gen_ms: float | None = None
    reasoning_content: str | None = None
    server_name: str | None = None
    question_text: str | None = None
    evalbook: Extra | None = None


@dataclass
class State:
    """A run of the command line: a row for every planned task, finished or not, by task id."""

    provenance: Json
    rows: dict[str, Row]

    @property
    def pending(self) -> list[str]:
        return [name for name, row in self.rows.items() if row["status"] == PENDING]

    def run(self) -> EvalRun:
        """A task with no result counts as a failure, so that the summary bounds what it could have been."""
        unfinished = failed("error", "pending: it has not finished")
        rows = [
            {"task_id": name, **row, **(unfinished if row["status"] == PENDING else {})}
            for name, row in self.rows.items()
        ]
        done = sum(row["status"] != PENDING for row in self.rows.values())
        planned = max(len(rows), self.provenance.get("planned", 0))
        part = {"partial": {"done": done, "planned": planned}} if done < planned else {}
        return EvalRun(table(rows), self.provenance | part)

    def document(self) -> Json:
        score = SCORE.measure(
            table([*self.rows.values()], {"id": "str", "status": "str", "score": "float64"}, others=False)
        )
        low, high = (score.ci_low, score.ci_high) if score.n else (0.0, 1.0)
        sampling = self.provenance["sampling"]
        return {
            "id": self.provenance["data"]["name"],
            "model_name": self.provenance["model"]["name"],
            "tasks": list(self.rows),
            "task_states": {
                "total": len(self.rows),
                "correct": sum(bool(row["correct"]) for row in self.rows.values()),
                "total_time": self.provenance.get("seconds", 0.0),
                "ci_lower": low,
                "ci_upper": high,
                "cases": {name: stored_case(name, row) for name, row in self.rows.items()},
            },
            "sampling_config": {name: value for name, value in sampling.items() if name != "max_tokens"},
            "evalbook": {"version": VERSION, "provenance": self.provenance},
        }


def task_id(dataset: str, sample: int, row: int) -> str:
    return f"{dataset}_{sample:03d}_{row:03d}"


def journal_path(path: Path) -> Path:
    return path.with_name(path.name + ".journal")


def stored_case(name: str, row: Row) -> Json:
    status = {
        "cut_off": FINISH + "length",
        "too_long": f"{TOO_LONG}{row['error']}",
        "error": f"{ERROR}{row['error']}",
        PENDING: "pending",
    }.get(row["status"], "ok")
    _, sample, index = name.rsplit("_", 2)
    return {
        "task_id": name,
        "prompt": row["prompt"],
        "expected": row["gold"],
        "response": row["reply"],
        "answer": row["extracted"],
        "grader_log": {"finish_reason": "length"} if row["status"] == "cut_off" else row["grader_log"],
        "correct": bool(row["correct"]),
        "status": status,
        "tokens": row["tokens"],
        "tps_gen": row["tokens_per_second"],
        "t_gen_ms": row["seconds"] and row["seconds"] * 1000,
        "reasoning_content": row["reasoning"],
        "server_name": row["server"],
        "chunk_idx": int(sample),
        "problem_idx": int(index),
        **({"question_text": row["question"]} if row["status"] == PENDING else {}),
        "evalbook": {key: cell for key, cell in row.items() if key in Extra.model_fields or key not in COLUMNS},
    }


def read_state(document: object, path: Path) -> State:
    """The state in a parsed file, with whatever a killed run left in its journal."""
    if not isinstance(document, dict) or "task_states" not in document:
        raise InputError(f"{path} is not a state file: it is JSON, with no task_states")
    try:
        states, ours = document["task_states"], document.get("evalbook")
        if ours:
            check_version(ours, VERSION, path)
        if "cases" in states:
            cases, planned = list(states["cases"].values()), document["tasks"]
        else:  # the early layout nests lists of cases by dataset
            cases, planned = (
                [case for part in states.values() for listed in part["cases"].values() for case in listed],
                [],
            )
        rows = {
            name: _row(StoredCase.model_validate({"task_id": name, "status": "pending"}))
            for name in planned
            if name != document["id"]
        }
        for case in [*map(StoredCase.model_validate, cases), *_journal(path)]:
            rows[case.task_id] = _row(case)
        provenance = ours["provenance"] if ours else _provenance(document, rows)
        Sampling(**Provenance.model_validate(provenance, strict=True).sampling)
        stored_task(provenance), restored(provenance.get("notes", []))
        if not (provenance["model"]["name"] and provenance["data"]["name"] and rows):
            raise InputError(f"{path} holds no tasks")
    except ValidationError as error:
        where = "its provenance" if error.title == "Provenance" else "a case"
        raise InputError(f"{path} is not a usable state file: in {where}, {first_fault(error)}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a usable state file: {error} is missing or misplaced") from error
    return State(provenance, rows)


def _journal(path: Path) -> list[StoredCase]:
    if not (journal := journal_path(path)).exists():
        return []
    *lines, _ = read_bytes(journal, MAX_SAVED_BYTES).split(b"\n")  # a kill can leave the last line unfinished
    cases = []
    for line in lines:
        with suppress(ValueError, RecursionError):
            cases.append(StoredCase.model_validate(json.loads(line)))
    if damaged := len(lines) - len(cases):
        warnings.warn(f"{journal} has {damaged} damaged lines; --resume runs their tasks again", stacklevel=2)
    return cases


def _row(case: StoredCase) -> Row:
    _, sample, index = case.task_id.rsplit("_", 2)
    log = case.grader_log or {}
    row = Case(Item(str(int(index)), "", case.expected or ""), case.prompt or "", int(sample)).row() | {
        "reply": case.response,
        "reasoning": case.reasoning_content or split_reasoning(case.response or "")[1],
        "tokens": case.tokens,
        "tokens_per_second": case.tps_gen,
        "seconds": case.t_gen_ms and case.t_gen_ms / 1000,
        "server": case.server_name,
        "question": case.question_text,
    }
    row |= case.evalbook.model_dump(exclude_unset=True) if case.evalbook else {}
    if case.status == "ok":
        # llama-eval's script grader stores no answer for a wrong reply.
        gave_one = case.correct or case.answer is not None or (log.get("grader_type") == "cli" and case.response)
        score = log.get("score") if case.evalbook else None  # a judge's; llama-eval knows only right and wrong
        row |= scored(score if isinstance(score, float) else bool(case.correct), "ok" if gave_one else "no_answer")
        return row | {"extracted": case.answer, "grader_log": log}
    if case.status.startswith(FINISH) and case.status.removeprefix(FINISH) not in ("abort", "error"):
        reason = case.status.removeprefix(FINISH)
        return row | scored(0, "cut_off" if reason == "length" else "no_answer") | {"finish_reason": reason}
    if case.status == "pending":
        return row
    if not case.evalbook:  # only we keep a reply beside an error, when the grader failed
        row["reply"] = None
    status = "too_long" if case.status.startswith(TOO_LONG) else "error"
    return row | failed(status, case.status.removeprefix(TOO_LONG).removeprefix(ERROR))


def _provenance(document: Json, rows: Mapping[str, Row]) -> Json:
    """What little a file of llama-eval's own says."""
    sampling = {name: value for name, value in (document.get("sampling_config") or {}).items() if value is not None}
    if (cap := sampling.pop("n_predict", -1)) != -1:
        sampling["max_tokens"] = cap
    states = document["task_states"]
    graders = {row["grader_log"].get("grader_type") for row in rows.values()} - {None}
    return {
        "model": {"name": document.get("model_name") or "unnamed", "named": bool(document.get("model_name"))},
        "data": {"name": document["id"]},
        "method": "generate",
        "sampling": {name: value for name, value in sampling.items() if hasattr(Sampling, name)},
        "planned": sum(part.get("total") or 0 for part in ([states] if "cases" in states else states.values())),
        "grader": {"type": "llama-eval " + "/".join(sorted(graders))},
        "votes": "cli" not in graders,
        "seconds": states.get("total_time") or 0.0,
        "notes": as_stored([BEGUN, *([CUT_GOLDS] if document["id"] == "gsm8k" else [])]),
    }
