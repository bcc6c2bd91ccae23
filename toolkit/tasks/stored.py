"""What a saved run keeps of its task: enough to grade, measure, resume or run it again. Nothing here runs code."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from toolkit.backends import Backend
from toolkit.backends.local import LocalBackend
from toolkit.backends.local.weights import Stored
from toolkit.core.records import Json, as_messages
from toolkit.graders import NAMES
from toolkit.loaders import Items
from toolkit.loaders.items import origins
from toolkit.metrics.metric import MetricSpec
from toolkit.runs import judged
from toolkit.runs.functions import stored_function
from toolkit.runs.rows import Case, Row
from toolkit.tasks.task import Derived, Task

PLAIN = {"kind": "generation", "chat": "auto", "grade_cut_off": False, "grader": "rules", "metrics": []}


def describe_task(task: Task) -> Json:
    """`grader` is None if it is the user's own function, script or model. `functions` names such metrics."""
    grader, leads = task.grader or "rules", task.solver.leads
    return {
        **{name: getattr(task, name) for name in ("kind", "chat", "grade_cut_off")},
        "grader": grader if isinstance(grader, str) and grader in NAMES else None,
        "metrics": [asdict(spec) for spec in task.scoring.specs if leads or not isinstance(task.metrics, Derived)],
        **({"leads": True} if leads else {}),
        "functions": [metric.name for metric in task.metrics if callable(metric.field)],
    }


def recipe(task: Task, items: Items, cases: Sequence[Case], model: Backend) -> Json:
    """What running it again takes, beyond the rest of the provenance and the rows.

    `openings` are the turns before the question, once for each group of questions that has its own worked examples.
    """
    by = task.solver.shots_by
    firsts = {str(case.item.metadata.get(by)): case.prompt for case in cases if not isinstance(case.prompt, str)}
    functions = {metric.name: stored_function(metric.field) for metric in task.metrics}
    folder = next((origin.data_dir for origin in origins(items[:1]) if origin), None)
    about = {
        "prompt": stored_function(task.prompt),
        "metrics": {name: stored for name, stored in functions.items() if stored},
        "openings": {group: as_messages(prompt)[:-1] for group, prompt in firsts.items()},
        "examples": [dict(example.metadata) for example in task.examples],
        "num_fewshot": getattr(task.solver, "count", None),
        "data_dir": folder and Path(folder).expanduser().absolute(),
    }
    if isinstance(model, LocalBackend) and isinstance(weights := model.weights, Stored):
        adapter = model.adapter and model.adapter.location
        about["model"] = {"location": weights.source.location, "adapter": adapter, "trust_remote_code": weights.trust}
    return {name: value for name, value in about.items() if value not in (None, [], {})}


def stored_conversation(provenance: Json, row: Row) -> list[dict[str, str]] | None:
    """None where a run with worked examples is from before they were kept as turns."""
    group = str(row["metadata"].get((provenance.get("shots") or {}).get("by", "")))
    if "recipe" in provenance or provenance.get("method") != "generate":
        opening = provenance.get("recipe", {}).get("openings", {}).get(group, [])
    elif provenance.get("few_shot"):
        return None
    else:
        opening = [{"role": "system", "content": provenance["system"]}] if provenance.get("system") else []
    return [*map(dict, opening), *as_messages(row["prompt"] or "")]


def stored_metrics(provenance: Json) -> list[MetricSpec]:
    """The metrics that the task named itself, and then those of its judge."""
    return [*task_metrics(provenance), *judged.metrics(provenance)]


def task_metrics(provenance: Json) -> list[MetricSpec]:
    return [MetricSpec(**spec) for spec in provenance.get("task", PLAIN)["metrics"]]


def stored_task(provenance: Json) -> Task:
    """The task, less its loader, its prompt and whatever was a function, as all of an lm-eval task is."""
    kept = provenance.get("task", PLAIN)
    return Task(
        provenance["data"]["name"],
        metrics=[metric for metric in task_metrics(provenance) if metric.name not in kept.get("functions", ())],
        method="" if provenance.get("method") == "lm-eval" else provenance.get("method", "generate"),
        system=provenance.get("system"),
        grader=kept["grader"] if kept["grader"] in NAMES else None,  # a file names no script to run
        **{name: kept[name] for name in ("kind", "chat", "grade_cut_off")},
    )
