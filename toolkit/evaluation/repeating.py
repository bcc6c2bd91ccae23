"""`tk.rerun`: a run or a table made again from its provenance, with notes on what now differs."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, nullcontext

from toolkit.backends import Backend, Model, as_backend
from toolkit.backends.base import FINDINGS
from toolkit.core.errors import InputError
from toolkit.core.notes import Note
from toolkit.core.records import Json
from toolkit.evaluation.labels import labels_of
from toolkit.evaluation.overview import Overview, tabled
from toolkit.evaluation.places import arrange
from toolkit.evaluation.recipes import Given, model_of, prepared_from
from toolkit.evaluation.result import EvalRun
from toolkit.evaluation.studies import Variant, run_grid
from toolkit.graders import GraderSpec
from toolkit.graders.refusal import DetectorSpec
from toolkit.runs.provenance import environment, with_notes
from toolkit.runs.rows import records
from toolkit.runs.storage import as_damage
from toolkit.runs.wording import counted, listed
from toolkit.tasks.prompts import Template

SETTINGS = ("method", "prompt", "system", "sampling", "grader", "grader_source", "lm_eval", "window")
UNIMPORTANT = (*FINDINGS, "connections", "timeout", "retries")
SUBJECTS = {
    "model": "The model differs",
    "data": "The data differs",
    "settings": "The settings differ",
    "versions": "Versions differ",
    "replies": "Replies differ",
    "score": "The result differs",
}
SAME = Note("reproduced", "Run again from its provenance, with the same replies and scores.")


def rerun(
    run: EvalRun | Overview,
    *,
    model: "Model | Mapping[str, Model] | None" = None,
    items: object = None,
    prompt: Template | None = None,
    grader: GraderSpec = None,
    metrics: Mapping[str, object] | None = None,
    refusal_detector: DetectorSpec = None,
    allow_code_execution: bool = False,
    cache: bool = False,
    progress: bool = True,
) -> EvalRun | Overview:
    """Ask the same questions in the same way again, and say what now differs.

    Args:
        run: An evaluation or a table, from `tk.evaluate`, `tk.study`, `tk.combine` or `tk.open_run`.
        model: In place of the recorded one; for a table, a dict by label. It is needed for a model in memory, a
            backend of your own and a server that takes a key.
        items, prompt, grader, refusal_detector: In place of the recorded ones. Items are matched by id.
        metrics: The functions of a task's own metrics, by name.
        allow_code_execution: Your consent to run the source, scripts and task files that the run names.
        cache: Whether a model that is made from the provenance may answer from the cache.
        progress: Whether to show a bar.

    Returns:
        A new result of the same class. Its notes say what differs, and `provenance["rerun"]` lists it.

    Example:
        >>> tk.rerun(tk.open_run("runs/demo.json")).notes
    """
    given = Given(items, prompt, grader, metrics or {}, refusal_detector, allow_code_execution)
    if isinstance(run, Overview):
        return _table(run, model, given, cache, bool(progress))
    if not isinstance(run, EvalRun) or isinstance(model, Mapping):
        raise InputError("rerun takes a run and one model=, or a table and a dict of them; open a file with open_run")
    with as_damage("this run"):
        prepared, notes = prepared_from(run, given)
        backend = model_of(run.provenance, allow_code_execution, cache) if model is None else as_backend(model)
    with closing(backend) if model is None else nullcontext():
        again = _beside(run, prepared.run(backend, progress=bool(progress)), notes)
    again.provenance = with_notes(again.provenance, *[SAME] * _reproduced(again))
    return again


def _table(table: Overview, models: object, given: Given, cache: bool, progress: bool) -> Overview:
    """A study's cell that failed or was stopped is asked as the fullest in its column was."""
    runs, about = table.runs, table.provenance
    places = about.get("places") or arrange(runs)
    by_model: dict[str, list[EvalRun | None]] = {}
    for place in places:
        by_model.setdefault(place["model"], []).append(None if place["run"] is None else runs[place["run"]])
    if not isinstance(models := {} if models is None else models, Mapping) or models.keys() - by_model.keys():
        raise InputError(f"for a table, model= is a dict by label; this one has {listed(by_model)}")
    backends: dict[str, Backend] = {}
    variants: dict[str, list[Variant]] = {label: [] for label in by_model}
    before, lost = [], []
    for label, own in by_model.items():
        known = next((one for one in own if one is not None), None)
        if label in models:
            backends[label] = as_backend(models[label])
        elif known is None:
            raise InputError(f"{label} has no result that says how to make it again; pass model={{{label!r}: ...}}")
        else:
            backends[label] = model_of(known.provenance, given.allow_code_execution, cache)
        for at, (place, old) in enumerate(zip([one for one in places if one["model"] == label], own, strict=True)):
            column = [old, *(other[at] for other in by_model.values() if "grid" in about)]
            if (
                fullest := max((one for one in column if one is not None), key=lambda one: len(one.rows), default=None)
            ) is None:
                lost.append(", ".join([place["dataset"], *place["setting"].values()]))
                continue
            prepared, notes = prepared_from(fullest, given)
            variants[label].append(Variant(place["dataset"], place["setting"], prepared))
            before.append((fullest, old, notes))
    if not before:
        raise InputError("this table has no result to run again; call tk.study again")
    kept = {name: about[name] for name in ("grid", "metric") if name in about}
    new = run_grid(backends, variants, kept | environment(), progress)
    again = new.runs
    for place, (fullest, old, notes) in zip(new.provenance["places"], before, strict=True):
        if (at := place["run"]) is not None and "error" not in place:
            again[at] = _beside(old, again[at], notes, fullest) if old is not None else again[at]
    same = len(again) == len(before) and all(map(_reproduced, again))
    text = f"No model had a result to run again on {listed(dict.fromkeys(lost))}; call tk.study for those."
    found = [
        one | {"run": at}
        for at, run in enumerate(again)
        for one in run.provenance.get("rerun", {}).get("differences", ())
    ]
    provenance = {name: value for name, value in new.provenance.items() if name not in ("runs", "places")}
    provenance = with_notes(provenance, *[SAME] * same, *[Note("cells_left_out", text)] * bool(lost))
    return tabled(
        again, new.provenance["places"], provenance | {"rerun": {"of": about.get("created"), "differences": found}}
    )


def _reproduced(run: EvalRun) -> bool:
    found = run.provenance.get("rerun")
    return found is not None and not any(one["part"] in ("replies", "score") for one in found["differences"])


def _beside(old: EvalRun, new: EvalRun, notes: list[Note], asked_as: EvalRun | None = None) -> EvalRun:
    """The new run, with its differences. Unchanged data keeps the record of the whole set that it came from."""
    new.add_labels(labels_of(old.rows))  # they hold wherever the reply is the same
    found = [dict(zip(("part", "what", "before", "now"), one, strict=True)) for one in _differences(old, new)]
    about = new.provenance | {"rerun": {"of": old.provenance.get("created"), "differences": found}}
    if not any(one["part"] == "data" for one in found):
        about["data"] = old.provenance["data"]
        about["recipe"] |= {key: one for key, one in old.provenance.get("recipe", {}).items() if key == "data_dir"}
    if (asked_as := old if asked_as is None else asked_as).partial:  # it asked only what that one had got to
        about["partial"] = asked_as.provenance["partial"]
    for part, subject in SUBJECTS.items():
        if own := [_words(one) for one in found if one["part"] == part]:
            notes = [*notes, Note(f"{part}_changed", f"{subject} from the earlier run: {'; '.join(own)}.")]
    new.provenance = with_notes(about, *notes)
    return new


def _differences(old: EvalRun, new: EvalRun) -> Iterator[tuple[str, str, object, object]]:
    """Counts of rows have no value before."""
    a, b = old.provenance, new.provenance

    def changed(part: str, first: Json, second: Json) -> Iterator[tuple[str, str, object, object]]:
        names = [name for name in first | second if name not in UNIMPORTANT]
        return (
            (part, name, first.get(name), second.get(name)) for name in names if first.get(name) != second.get(name)
        )

    def count(part: str, what: str, *columns: str) -> Iterator[tuple[str, str, object, object]]:
        pairs = ((row, now[key]) for key, row in before.items() if key in now)
        if ids := [row["id"] for row, other in pairs if any(row[name] != other[name] for name in columns)]:
            yield part, f"{what} in {len(ids):,} of {counted(len(before), 'row')} (item {ids[0]})", None, None

    before, now = ({(row["id"], row["sample"]): row for row in records(run.rows)} for run in (old, new))
    yield from changed("model", a["model"], b["model"])
    sources = [about["data"].get("source", {}) for about in (a, b)]
    shared = [
        key
        for key in ("sha256", "parts", "revision", "split", "version", "lm_eval")
        if all(key in one for one in sources)
    ]
    yield from changed("data", *({key: one[key] for key in shared} for one in sources))
    yield from count("data", "the question, its options or its gold answer", "question", "choices", "gold")
    if gone := before.keys() - now.keys():
        yield "data", f"{counted(len({id for id, _ in gone}), 'question')} gone (item {min(gone)[0]})", None, None
    yield from changed("settings", *({name: about.get(name) for name in SETTINGS} for about in (a, b)))
    yield from count("settings", "the prompt", "prompt")
    yield from changed("versions", a.get("versions", {}), b["versions"])
    yield from count("replies", "the reply or the pick", "reply" if old.rows["reply"].count() else "extracted")
    yield from count("score", "the verdict", "status", "correct")
    for name in (name for name in old.metrics if name in new.metrics):
        values = [float(f"{run.metrics[name].measure(run.rows).value:.6g}") for run in (old, new)]
        if str(values[0]) != str(values[1]):  # NaN is no change from NaN
            yield "score", name, *values  # type: ignore[misc]


def _words(difference: Json) -> str:
    if difference["before"] is None and difference["now"] is None:
        return difference["what"]
    before, now = (json.dumps(difference[key], ensure_ascii=False).strip('"') for key in ("before", "now"))
    if max(len(before), len(now)) > 64:
        return difference["what"]
    size = 12 if difference["what"] in ("sha256", "revision", "fingerprint") else 64
    return f"{difference['what']} was {before[:size]} and is {now[:size]}"
