"""From a run's provenance and rows back to its model and its evaluation. Code runs only with the user's consent."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from toolkit.backends import Backend, backend
from toolkit.backends.server.secrets import REDACTED
from toolkit.core.errors import InputError
from toolkit.core.notes import Note
from toolkit.core.records import CHAT_OPTIONS, Item, Json
from toolkit.evaluation.evaluate import Prepared, prepare
from toolkit.evaluation.result import EvalRun
from toolkit.graders import GraderSpec
from toolkit.graders.refusal import DetectorSpec
from toolkit.loaders import Items
from toolkit.metrics.metric import MetricSpec
from toolkit.runs.functions import function_name, revived
from toolkit.runs.rows import item_of, records
from toolkit.tasks import RunContext, Task, prompts
from toolkit.tasks.registry import NAMED, load
from toolkit.tasks.solvers import Generate
from toolkit.tasks.stored import stored_task, task_metrics
from toolkit.tasks.task import open_ended

GRADER_NAMES = {"refusal": "refusal", "ifeval": "instructions", "tests": "code"}  # by the type that each records


@dataclass(frozen=True)
class Given:
    """What the user passes again, in place of what the run records."""

    items: object = None
    prompt: prompts.Template | None = None
    grader: GraderSpec = None
    metrics: Mapping[str, object] = field(default_factory=dict)
    refusal_detector: DetectorSpec = None
    allow_code_execution: bool = False


def model_of(provenance: Json, allowed: bool, cache: bool) -> Backend:
    """A file may name any server, so none gets a key."""
    about, kind = provenance["model"], provenance["model"].get("backend")
    options = {name: about[name] for name in CHAT_OPTIONS if about.get(name) is not None}
    options |= {"name": about["name"], "cache": cache}
    if kind == "server" and REDACTED not in str(options):
        counts = [link["concurrency"] for link in about["connections"]]
        options |= {"server": [link["url"] for link in about["connections"]], "concurrency": counts}
        return backend(about.get("served_name", about["name"]), api_key_env=False, **options)
    where = provenance.get("recipe", {}).get("model")
    if where is None and "recipe" not in provenance and not (about.get("adapter") or "attributes" in about):
        where = {"location": about.get("id", about["name"])}
    if kind not in ("transformers", "vllm") or not where or "tokenizer" in about:
        raise InputError(f"a file cannot say how to make {about['name']} again; pass it as model=")
    if not allowed and (where.get("trust_remote_code") or about.get("engine_options")):
        raise InputError(f"{about['name']} had options that can run code; pass model=, or allow_code_execution=True")
    options |= {
        name: about[name] for name in ("revision", "precision", "chat_template", "context_limit") if name in about
    }
    options |= {name: where[name] for name in ("adapter", "trust_remote_code") if where.get(name)}
    if kind == "vllm":
        options |= {"engine": "vllm", "engine_options": about["engine_options"]}
    return backend(where["location"], **options)


def prepared_from(run: EvalRun, given: Given) -> tuple[Prepared, list[Note]]:
    """The same samples of the same questions, and what could not be checked."""
    about, rows = run.provenance, records(run.rows)
    if "replies" in about or "seed" not in about:
        raise InputError(f"the replies of {run.model} were produced elsewhere, so they can be regraded but not rerun")
    used = (about.get("grader") or {}).get("detector", "rules")
    if not (given.refusal_detector or used == "rules" or used.startswith("hf:")):
        raise InputError(f"this run's refusal detector, {used}, is not in the file; pass it as refusal_detector=")
    detector, allowed = given.refusal_detector or used, given.allow_code_execution
    context = RunContext(None, detector, allowed, seed=about["seed"], sampling=about["sampling"])
    if about["method"] == "lm-eval":
        harness = _harness(about, given, context)
        task, own, items, grader, notes = harness.task, harness.own, harness.items, None, list[Note]()
    else:
        own = _task(about, given)
        task = replace(own, grader=_grader(about, given)) if own.solver.graded else own
        own = own if about.get("task", {}).get("grader", "rules") else task
        items, notes = _items(run, given)
    places = {item.id: place for place, item in enumerate(items)}
    if not (order := [(row["sample"], places[row["id"]]) for row in rows if row["id"] in places]):
        raise InputError(f"{items.name} now has none of this run's ids, such as {rows[0]['id']!r}; pass items=")
    cases, asked = task.cases(items, order), [items[place] for _, place in order]
    grader = task.make_grader(asked, context) if open_ended(task, asked)[1] else None
    if isinstance(task.solver, Generate) and not task.prompt:  # the default suited all the items, asked or not
        short = any(row["prompt"] == prompts.fill(prompts.SHORT, item_of(row), list_options=True) for row in rows)
        cases = [replace(task.solver.pose(case.item, "exact" * short), sample=case.sample) for case in cases]
    return Prepared(task, own, items, cases, context, grader, about.get("shots")), notes


def _harness(about: Json, given: Given, context: RunContext) -> Prepared:
    source = about["data"]["source"]
    if "file" in source and given.items is None and not given.allow_code_execution:
        raise InputError(
            f"the task file {source['file']} can run code; pass it as items=, or allow_code_execution=True"
        )
    name = f"lm-eval:{source['file']}" if "file" in source else source["task"]
    changes = {"system": about["system"], "chat": about["task"]["chat"], "prompt": given.prompt, "grader": given.grader}
    changes = {key: value for key, value in changes.items() if value is not None}
    count = about.get("recipe", {}).get("num_fewshot")
    return prepare(name if given.items is None else given.items, context, changes, n_cases=1, few_shot=count)


def _task(about: Json, given: Given) -> Task:
    recipe, task, ours = about.get("recipe", {}), stored_task(about), NAMED.get(about["data"]["name"])
    prompt = given.prompt or about["prompt"]
    if not given.prompt and ours and "prompt" not in recipe and prompt == function_name(ours.prompt):
        prompt = ours.prompt
    elif not given.prompt and prompt and ("prompt" in recipe or "{question}" not in about["prompt"]):
        prompt = revived(recipe.get("prompt"), "prompt", given.allow_code_execution)
    examples = [
        Item(str(place), shot["question"], shot["answer"], shot["choices"], shot | more)
        for place, (shot, more) in enumerate(
            zip(about["few_shot"], recipe.get("examples") or [{}] * len(about["few_shot"]), strict=True)
        )
    ]
    solver = ours.solver if ours and ours.method == task.method else task.solver
    solver = replace(solver, prompt=prompt, system=task.system, examples=examples)
    solver = replace(solver, shots_by=(about.get("shots") or {}).get("by", ""))
    if isinstance(solver, Generate):  # the run's own sampling is in its context
        solver = Generate(
            prompt, task.system, examples, shots_by=solver.shots_by, chat=task.chat, grade_cut_off=task.grade_cut_off
        )
    metrics = [_metric(metric, about, given, ours) for metric in task_metrics(about)]
    return Task(task.name, task.kind, metrics=metrics, solver=solver, grader=task.grader)


def _metric(metric: MetricSpec, about: Json, given: Given, ours: Task | None) -> MetricSpec:
    if metric.name not in about["task"].get("functions", ()):
        return metric
    stored = about.get("recipe", {}).get("metrics", {}).get(metric.name)
    known = {one.name: one.field for one in ours.metrics} if ours and not stored else {}
    function = given.metrics.get(metric.name) or known.get(metric.name)
    return replace(metric, field=function or revived(stored, "metrics", given.allow_code_execution))  # type: ignore[arg-type]


def _grader(about: Json, given: Given) -> GraderSpec:
    used, named = about["grader"], about.get("task", {}).get("grader")
    if given.grader is not None or not used:
        return given.grader
    match used["type"]:
        case "rules":
            return "working" if "fallback" in used else used["kind"]
        case "function" if named == "digits" and not about.get("grader_source"):
            return named
        case "function":
            return revived(about.get("grader_source"), "grader", given.allow_code_execution)
        case "script" if given.allow_code_execution:
            return Path(used["script"])
        case "script":
            raise InputError(f"this run ran {used['script']}; pass it as grader=, or allow_code_execution=True")
        case kind if kind in GRADER_NAMES:
            return GRADER_NAMES[kind]
    raise InputError(f"a file cannot hold this run's {used['type']} grader; pass it as grader=")


def _items(run: EvalRun, given: Given) -> tuple[Items, list[Note]]:
    """The rows hold the questions, so the data is read again only where it has changed."""
    data, seed = run.provenance["data"], run.provenance["seed"]
    if given.items is not None:
        return load(given.items, seed=seed), []
    source = data.get("source", {})
    if source.get("bundled") and source.get("dataset") in NAMED:
        return load(source["dataset"]), []
    parts = [part for part in source.get("parts", [source]) if {"file", "sha256"} <= part.keys()]
    files = {Path(part["file"]): part["sha256"] for part in parts}
    gone = [file for file in files if not file.is_file()]
    if not gone and any(hashlib.sha256(file.read_bytes()).hexdigest() != known for file, known in files.items()):
        reading = {
            name: source[name] for name in ("sheet", "header", "answer_base", "answer_is_text") if name in source
        }
        if "dataset" in source and source.get("task") in NAMED:
            folder = run.provenance.get("recipe", {}).get("data_dir") or next(iter(files)).parent
            return load(source["task"], data_dir=folder, split=source["split"], seed=seed), []
        return load(next(iter(files)), **source.get("columns", {}), **reading), []
    asked = {row["id"]: item_of(row) for row in records(run.rows)}
    notes = [Note("data_gone", f"{file} is gone, so the questions are those in the saved rows.") for file in gone[:1]]
    return Items(asked.values(), data["name"], source), notes
