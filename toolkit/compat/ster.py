"""ster's documents: the answer, the benchmark, the calibration and the tuning report. Runs nothing.

Our own keys follow ster's, which passes over them.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import entr

from toolkit.core.errors import InputError
from toolkit.core.files import check_version
from toolkit.core.notes import Note
from toolkit.core.records import LETTERS, Json
from toolkit.decisions.metrics import ACCURACY, NLL, calibration_error
from toolkit.decisions.names import continuations
from toolkit.decisions.questions import Question
from toolkit.runs import Run
from toolkit.runs.rows import Row, answered

SCHEMA = "ster-calibration/1"
OWN_SCHEMA = "evalbook-calibration/2"  # for names, shots or a prior, of which ster would apply the temperature alone
VERSION = 2  # of what we add under "evalbook". A calibration in ster's schema is still of version 1
MODEL = ("model", "revision", "chat_template", "precision")
OURS = ("marks", "seen", "temperatures", "bias", "guarantee", "readout", "shots", "prior", "prior_texts")


def read_calibration(document: object, path: str) -> Json:
    """The fields of a Scaling, which checks their types."""
    if not isinstance(document, Mapping) or document.get("schema") not in (SCHEMA, OWN_SCHEMA):
        schema = document.get("schema") if isinstance(document, Mapping) else None
        raise InputError(f"calibration {path} has the schema {schema!r}, not {SCHEMA!r} or {OWN_SCHEMA!r}")
    if document.get("partial"):
        raise InputError(f"calibration {path} was stopped before its end; run it again")
    if isinstance(ours := document.get("evalbook"), Mapping):
        check_version(ours, VERSION, path)
    if ours is not None and not (isinstance(ours, Mapping) and ours.get("marks") is not None and "seen" in ours):
        raise InputError(f'calibration {path} is damaged: "evalbook" must be an object with "marks" and "seen"')
    if document["schema"] == OWN_SCHEMA and "readout" not in (ours or {}):
        raise InputError(f'calibration {path} is damaged: "evalbook" must have its "readout"')
    temperature = document.get("temperature")
    if isinstance(temperature, bool) or not (isinstance(temperature, int | float) and 0 < temperature < math.inf):
        raise InputError(f"calibration {path}: the temperature must be finite and positive, not {temperature!r}")
    fields = {key: document.get(key) for key in (*MODEL, "temperature", "adapter", "permutations")}
    return fields | {key: value for key, value in (ours or {}).items() if key in OURS}


def calibration_document(run: Run, before: pd.DataFrame, after: pd.DataFrame) -> Json:
    """`before` and `after` are its answered rows, raw and calibrated."""
    about, scaling = run.provenance["about"], run.provenance["scaling"]
    own = "readout" in about or bool(scaling.get("prior"))
    ours = {key: scaling[key] for key in OURS if key in scaling} | {"guarantee": run.provenance["guarantee"]}
    return {
        "schema": OWN_SCHEMA if own else SCHEMA,
        **_part(about, *MODEL),
        "temperature": scaling["temperature"],
        "examples": run.provenance["data"]["examples"],
        "questions": len(after),
        "before": _metrics(run, before) | {"temperature": 1.0},
        "after": _metrics(run, after),
        **_control(run),
        **_part(about, "adapter", "permutations"),
        **_reading(about, scaling),
        **_caveats(run),
        "evalbook": {"version": VERSION if own else 1, **ours},
    }


def benchmark_document(run: Run, position_bias: pd.DataFrame, floor_p: float) -> Json:
    """`floor_p` is how often noise alone reaches its ECE."""
    about, scaling, seconds = (run.provenance[key] for key in ("about", "scaling", "seconds"))
    examples = run.rows["example"].nunique() if run.partial else run.provenance["data"]["examples"]
    rows, estimates = answered(run.rows), run.summary.drop(columns="model").set_index("metric").to_dict("index")
    estimates["ece_floor"]["p_value"] = floor_p
    return {
        **_part(about, "model", "revision", "adapter", "chat_template", "precision"),
        "calibration": scaling["path"],
        "permutations": about["permutations"],
        "examples": examples,
        "questions": len(rows),
        "metrics": _metrics(run, rows),
        **_control(run),
        "by_type": {
            kind: {"questions": len(own), "accuracy": ACCURACY.value(own), "nll": NLL.value(own)}
            for kind, own in rows.groupby("type")
        },
        "latency": {
            "total_seconds": seconds,
            "mean_ms_per_example": 1000 * seconds / examples,
            "mean_ms_per_question": 1000 * seconds / len(run.rows),
        },
        "input_tokens": run.provenance["input_tokens"],
        **_filled(temperatures=scaling["temperatures"]),
        **_reading(about, scaling),
        "estimates": estimates,
        "position_bias": position_bias.set_index("letter").to_dict("index"),
        **_caveats(run),
    }


def tuning_document(run: Run) -> Json:
    return _part(run.provenance, "path", "report")


def answer_document(
    questions: Mapping[str, Question],
    rows: Sequence[Row],
    about: Json,
    scaling: Json,
    input_tokens: int,
    notes: Sequence[Note],
    *,
    explain: bool,
) -> Json:
    """Of one request, from a row for each of its questions."""
    asked = [(key, question, row) for (key, question), row in zip(questions.items(), rows, strict=True)]
    passes = 1 + sum(len(row["orders"]) or 2 for row in rows)
    return {
        **_part(about, *MODEL),
        **_filled(adapter=about["adapter"], temperature=scaling["temperature"], temperatures=scaling["temperatures"]),
        "calibration": scaling["path"],
        "permutations": about["permutations"],
        "answers": {key: _answer(question, row, scaling["guarantee"]) for key, question, row in asked},
        "usage": {"input_tokens": input_tokens, "forward_passes": passes, "output_tokens": 0},
        **_filled(explain=explain and {key: _explained(question, row) for key, question, row in asked}),
        **_reading(about, scaling),
        **_filled(option_mass={key: row["option_mass"] for key, _, row in asked if "option_mass" in row}),
        **_filled(notes=notes),
    }


def _answer(question: Question, row: Row, promise: Json | None) -> Json:
    chances = row["probabilities"]
    spread = {
        "probabilities": dict(zip(question.names, chances, strict=True)),
        "confidence": max(0.0, 1 - float(entr(chances).sum()) / math.log(len(chances))),
    }
    answer: Json = {"type": question.type}
    if question.type == "noul":
        answer["noul"] = chances[0]
    elif question.type == "choice":
        answer |= {"choice": question.names[row["pick"]], **spread}
    else:
        legend = dict(zip(question.names, question.texts, strict=True))
        answer |= {"score": sum(level * p for level, p in enumerate(chances)), "legend": legend, **spread}
    if promise:
        answer["accept"] = promise["threshold"] is not None and row["top"] >= promise["threshold"]
        answer["set"] = [label for label, p in zip(question.labels, chances, strict=True) if p >= promise["set_cutoff"]]
    return answer | _filled(missing_letters=row["missing_letters"])


def _explained(question: Question, row: Row) -> Json:
    if not row["orders"]:
        scored = {"continuations": list(continuations(question.titles)), "logprobs": row["logprobs"]}
        return {"options": list(question.texts), **scored, "logits": row["logits"]}
    size = len(question.names)
    orders = [
        {"letters": [LETTERS[(i - shift) % size] for i in range(size)], "probabilities": np.exp(order).tolist()}
        for shift, order in enumerate(row["orders"])
    ]
    return {"options": list(question.texts), "orders": orders}


def _metrics(run: Run, rows: pd.DataFrame) -> Json:
    bins = run.provenance["ece_bins"]
    return {
        "temperature": run.provenance["scaling"]["temperature"],
        "nll": NLL.value(rows),
        "ece": calibration_error(bins).value(rows),
        "ece_bins": bins,
        "accuracy": ACCURACY.value(rows),
    }


def _reading(about: Json, scaling: Json) -> Json:
    """Nothing for ster's own: letters, with no shots and no prior."""
    shots = about.get("shots") and about["shots"]["count"]
    return _filled(readout=about.get("readout"), shots=shots, prior_texts=scaling.get("prior_texts"))


def _control(run: Run) -> Json:
    return {"control": _metrics(run, run.tables["control"])} if "control" in run.tables else {}


def _caveats(run: Run) -> Json:
    """What ster has no key for, and a reader of ours must not miss."""
    failed, missing = len(run.rows) - len(answered(run.rows)), int(run.rows["missing_letters"].sum())
    return _filled(failed=failed, missing_letters=missing, partial=run.provenance.get("partial"), notes=run.notes)


def _part(source: Json, *keys: str) -> Json:
    return {key: source[key] for key in keys}


def _filled(**values: object) -> Json:
    return {key: value for key, value in values.items() if value}
