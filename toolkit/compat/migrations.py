"""A run file that was read whole, as today's tables. Version 1 stored them by column, and its rows had no score."""

from dataclasses import asdict

import pandas as pd

from toolkit.core.files import PathLike, check_version
from toolkit.core.records import Item, Json
from toolkit.metrics.standard import ACCURACY
from toolkit.runs.rows import COLUMNS, Case, table
from toolkit.runs.storage import VERSION, Head, Tables, as_tables, checked
from toolkit.tasks.stored import PLAIN

KINDS = {"refusal": "refusal", "ifeval": "instructions", "tests": "code"}  # of task, by the type of its grader


def stored_run(document: Json, path: PathLike) -> tuple[Head, Tables]:
    check_version(document, VERSION, path)
    if document["version"] > 1:  # another program has laid its lines out anew
        return (head := checked(document, path)), as_tables(head, [document["records"]])
    stored = document["tables"]
    types = {name: {key: column["dtype"] for key, column in columns.items()} for name, columns in stored.items()}
    head = checked(document | {"tables": types}, path)
    tables = {
        name: pd.DataFrame({key: pd.Series(c["values"], dtype=c["dtype"]).array for key, c in columns.items()}).astype(
            {key: dtype for key, dtype in types[name].items() if dtype == "object"}  # or pandas takes it for text
        )
        for name, columns in stored.items()
    }
    _from_version_1(head.kind, head.provenance, tables)
    return head, tables


def _from_version_1(kind: str, provenance: Json, tables: Tables) -> None:
    if kind in ("decisions-benchmark", "decisions-calibration", "decisions-comparison"):
        _decisions(provenance, tables)
    rows = tables["rows"]
    if kind == "eval":
        provenance["task"] = _task(provenance)
    for part in provenance["runs"] if kind == "eval-overview" else []:
        part["provenance"]["task"] = _task(part["provenance"])
        part["columns"] += ["score", "reasoning_tokens"]
    if kind in ("eval", "eval-overview"):
        rows.insert(rows.columns.get_loc("correct") + 1, "score", rows["correct"].astype(float))
        rows.insert(rows.columns.get_loc("tokens") + 1, "reasoning_tokens", pd.Series(dtype="Int64"))
    elif kind in ("tail-test", "decisions-benchmark", "decisions-calibration"):
        tables |= {name: _in_schema(own) for name, own in tables.items() if "correct" in own}
    elif kind == "diff-audit":
        rows["score"] = rows["kl"].fillna(rows["score_candidate"] - rows["score_base"])
    elif kind == "eval-comparison":
        rows[["score_a", "score_b"]] = rows[["correct_a", "correct_b"]]
        provenance |= {"metric": "accuracy", "metrics": {"accuracy": asdict(ACCURACY)}, "rates": ["accuracy"]}
        sides = [rows[["id"]].assign(value=rows[f"score_{s}"], samples=rows[f"samples_{s}"], run=s) for s in "ab"]
        tables["questions"] = pd.concat(sides, ignore_index=True).assign(metric="accuracy")


def _task(provenance: Json) -> Json:
    """The task's own grader, as far as the one that was used shows it."""
    used = provenance.get("grader") or {}
    if kind := KINDS.get(used.get("type", "")):
        return PLAIN | {"kind": kind, "grader": kind}
    if provenance["data"].get("source", {}).get("task") == "needle":
        return PLAIN | {"grader": "digits"}
    return PLAIN | {"grader": "working" if "fallback" in used else "rules"}


def _decisions(provenance: Json, tables: Tables) -> None:
    """A scaling was laid out as ster's file, and the options' share of the probability was not kept."""
    for run in provenance.get("runs", {"": provenance}).values():
        run["scaling"] |= run["scaling"].pop("evalbook") or {"temperatures": {}, "guarantee": None}
    provenance.setdefault("notes", provenance.pop("warnings", []))
    for name, rows in tables.items():
        if "runs" in provenance:
            unknown = {"type": pd.Series(dtype="str"), "soft": None}
            added = {"status": "ok", "score": rows["correct"].astype(float), **unknown}
        else:
            added = {"choices": rows["options"]}
        tables[name] = rows.assign(**added, option_mass=float("nan"))


def _in_schema(rows: pd.DataFrame) -> pd.DataFrame:
    blank = Case(Item("", "", ""), "").row() | {"prompt": None}
    lacking = {name: dtype for name, dtype in COLUMNS.items() if name not in rows}
    return rows.join(table([blank] * len(rows), lacking, others=False)).assign(score=rows["correct"].astype(float))
