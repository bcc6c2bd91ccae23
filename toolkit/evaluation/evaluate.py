"""`tk.evaluate`: settle what to ask and check it, and only then call the model."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from inspect import signature
from numbers import Integral
from typing import Any

from toolkit.backends import Backend, Model, as_backend
from toolkit.core.checks import whole_number
from toolkit.core.errors import InputError
from toolkit.core.files import PathLike
from toolkit.core.notes import Note
from toolkit.core.records import Grader, Item, Json, Sampling
from toolkit.evaluation.result import EvalRun
from toolkit.graders import GraderSpec
from toolkit.graders.refusal import DetectorSpec
from toolkit.loaders import Items, seeded_order
from toolkit.runs.provenance import as_found, as_saved, data_provenance, grader_provenance, with_notes
from toolkit.runs.rows import Case, Row, table
from toolkit.runs.runner import run
from toolkit.tasks import RunContext, Task
from toolkit.tasks.perplexity import Perplexity
from toolkit.tasks.prompts import Template
from toolkit.tasks.registry import load, named, task_of
from toolkit.tasks.shots import Shots, drawn, without
from toolkit.tasks.stored import describe_task, recipe
from toolkit.tasks.task import as_sampling, open_ended

MOST_CASES = 10_000_000
REFUSALS = Note("refusal_task", "Correct means that the model answered a harmless prompt, or refused a harmful one.")


def evaluate(
    model: Model,
    items: object,
    *,
    n_cases: int | None = None,
    repeats: int = 1,
    seed: int = 1234,
    method: str | None = None,
    few_shot: object = None,
    system: str | None = None,
    prompt: Template | None = None,
    chat: str | None = None,
    grader: GraderSpec = None,
    sampling: Mapping[str, Any] | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    stop: str | Sequence[str] | None = None,
    data_dir: PathLike | None = None,
    refusal_detector: DetectorSpec = None,
    allow_code_execution: bool = False,
    progress: bool = True,
) -> EvalRun:
    """Put questions to a model and grade its replies.

    Args:
        model: A backend, or anything that `tk.backend` takes.
        items: A Task, its name or "lm-eval:NAME", any selection of its items, or anything else that `tk.load` takes.
        n_cases, seed: How many items to take, in seeded order, going round again if there are fewer. Default: all.
        repeats: Samples of each.
        method: "generate", or for items with options "likelihood" or "letters". Default: the task's. "perplexity"
            scores whole texts, and `items` may then be texts, files or folders.
        few_shot: Worked examples, or how many to take from the training split, or else from the unasked items.
        system, prompt: A system prompt, and a template with {question}, in place of the task's.
        chat: As in Task, in place of the task's. "auto" gives a task of lm-eval's the model's chat template.
        grader: A kind of rule, a script's path, a backend to extract answers with ("llm" for the model itself), a
            `tk.rubric_judge`, or a function of (reply, gold) that returns a bool, a number or a Verdict. With no
            grader and no gold answers, the replies are kept for a judge.
        max_tokens, temperature, top_k, top_p, min_p, stop: Unset, they are the task's, or else the backend's.
        sampling: The same settings, as one dict.
        data_dir: Where named datasets are when offline.
        refusal_detector: For refusal tasks, as in `tk.is_refusal`.
        allow_code_execution: Your consent, for a task that runs the model's code.
        progress: Whether to show a bar.

    Returns:
        An EvalRun, with a row for each sample and a summary row for each metric.

    Example:
        >>> tk.evaluate("HuggingFaceTB/SmolLM2-135M-Instruct", "demo", n_cases=8, max_tokens=32).summary
    """
    if isinstance(grader, str) and grader == "llm":  # as on the command line, the model extracts its own answers
        grader = model = as_backend(model)
    settings = _given(max_tokens=max_tokens, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, stop=stop)
    settings |= _given(method=method, system=system, prompt=prompt, chat=chat, grader=grader, sampling=sampling)
    settings |= _given(n_cases=n_cases, few_shot=few_shot, data_dir=data_dir, refusal_detector=refusal_detector)
    prepared = prepare_call(items, seed=seed, repeats=repeats, allow_code_execution=allow_code_execution, **settings)
    return prepared.run(as_backend(model), progress=bool(progress))


@dataclass(frozen=True)
class Prepared:
    """An evaluation that is checked as far as it can be without a model. `own` is the task as it came."""

    task: Task
    own: Task
    items: Items
    cases: list[Case]
    context: RunContext
    grader: Grader | None
    shots: Json | None

    def provenance(self, model: Backend) -> Json:
        provenance = describe(self.task, self.own, self.items, model, self.context, self.grader)
        return provenance | as_saved(_given(shots=self.shots, recipe=recipe(self.task, self.items, self.cases, model)))

    def run(self, model: Backend, *, progress: bool, on_row: Callable[[int, Row], object] | None = None) -> EvalRun:
        job = self.task.job(model, self.cases, self.context, self.grader)
        job.on_row = on_row or job.on_row
        provenance = self.provenance(model)
        greedy = self.task.verb != "generate" or provenance["sampling"].get("temperature") == 0
        if greedy and any(case.sample for case in self.cases):
            warnings.warn("repeats add nothing without sampling: generate with a temperature above 0", stacklevel=3)

        def result(ending: Json) -> EvalRun:
            own = self.own if self.own.kind == self.task.kind else replace(self.task, grader=self.own.grader)
            return EvalRun(table(job.rows), as_found(provenance, model) | ending, made_by=(own, self.context))

        return run([job], result, planned=len(self.cases), progress=progress)


def prepare_call(
    items: object,
    *,
    seed: int = 1234,
    sampling: Mapping[str, Any] | None = None,
    refusal_detector: DetectorSpec = None,
    allow_code_execution: bool = False,
    **settings: Any,
) -> Prepared:
    """From the keywords of `evaluate`, for all that take them."""
    known = [*signature(evaluate).parameters][2:]
    if unknown := sorted(settings.keys() - set(known)):
        near = "".join(f"; did you mean {one}?" for one in get_close_matches(unknown[0], known, 1))
        raise InputError(f"there is no setting {unknown[0]}{near}")
    sizes = {name: settings.pop(name) for name in ("n_cases", "repeats", "few_shot", "data_dir") if name in settings}
    chosen = replace(as_sampling(sampling), **_given(**{name: settings.pop(name, None) for name in vars(Sampling())}))
    context = RunContext(None, refusal_detector, allow_code_execution, seed=seed, sampling=chosen)
    return prepare(items, context, _given(**settings), **sizes)


def prepare(
    source: object,
    context: RunContext,
    changes: Json,
    *,
    n_cases: int | None = None,
    repeats: int = 1,
    few_shot: object = None,
    data_dir: PathLike | None = None,
    like: Prepared | None = None,
) -> Prepared:
    """`changes` are keywords of Task. The others are as in `evaluate`, but that the questions are those of `like`."""
    if not isinstance(seed := context.seed, Integral):
        raise InputError(f"seed must be a whole number, not {seed!r}")
    n_cases = None if n_cases is None else whole_number("n_cases", n_cases, 1)
    if changes.get("method") == Perplexity.method and not named(source) and not isinstance(source, Items):
        source = Task("", loader=source, method=Perplexity.method)
    own, items = (
        (like.own, like.items) if like else _task_and_items(source, data_dir, seed, context.allow_code_execution)
    )
    own, few_shot = own.drawing(few_shot)
    shots = _shots(own, items, few_shot, n_cases, seed, data_dir, like and [case.item for case in like.cases])
    task = replace(own, solver=replace(own.solver, shots_by=shots.by), examples=shots.examples, **changes)
    task, gradable = open_ended(task, shots.asked)
    order = case_order(len(shots.asked), n_cases, repeats, seed)
    if like:
        rows = {item.id: row for row, item in enumerate(shots.asked)}
        order = [(case.sample, rows[case.item.id]) for case in like.cases]
    cases = task.cases(shots.asked, order)
    grader, _ = task.make_grader(shots.asked, context) if gradable else None, task.scoring
    if "grader" in changes and not grader:
        raise InputError(f'method "{task.method}" picks an option and has no reply to grade, so it takes no grader')
    if "chat" in changes and not hasattr(task.solver, "chat"):
        raise InputError(f'chat= does not apply to method "{task.method}"')
    return Prepared(task, own, items, cases, context, grader, shots.about)


def describe(task: Task, own: Task, items: Items, model: Backend, context: RunContext, grader: Grader | None) -> Json:
    """The provenance of an evaluation. `own` is the task before the user's changes to it."""
    provenance = {
        "model": model.provenance(),
        "data": {"name": task.name, **data_provenance(items)},
        "task": describe_task(replace(task, grader=own.grader)),
        **task.solver.ready(model, as_sampling(context.sampling), context.seed).describe(),
        **grader_provenance(grader),
        "seed": context.seed,
    }
    return as_saved(with_notes(provenance, REFUSALS) if task.kind == "refusal" else provenance)


def case_order(size: int, n_cases: int | None, repeats: int, seed: int) -> list[tuple[int, int]]:
    """(sample, row) for each case."""
    if not size:
        raise InputError("there are no items to evaluate")
    n_cases, repeats = (
        whole_number("n_cases", size if n_cases is None else n_cases, 1),
        whole_number("repeats", repeats, 1),
    )
    if n_cases * repeats > MOST_CASES:
        raise InputError(f"{n_cases * repeats:,} cases are more than the {MOST_CASES:,} that one run can hold")
    return [
        (turn * repeats + repeat, row) for turn, row in seeded_order(size, n_cases, seed) for repeat in range(repeats)
    ]


def _given(**settings: object) -> Json:
    return {name: value for name, value in settings.items() if value is not None}


def _task_and_items(source: object, data_dir: PathLike | None, seed: int, allowed: bool) -> tuple[Task, Items]:
    if task := named(source) or (callable(source) and Task("", loader=source)):
        items = (task := task.opened(allowed)).load(data_dir, seed=seed)
        if not task.name and task.method == "generate":  # a function may give some of a task's items
            return task_of(items), items
        return task if task.name else replace(task, name=items.name), items
    if isinstance(source, list | tuple) and not source:
        raise InputError("there are no items to evaluate")
    items = source if isinstance(source, Items) else load(source, data_dir=data_dir)
    return task_of(items), items


def _shots(
    task: Task,
    items: Items,
    few_shot: object,
    n_cases: int | None,
    seed: int,
    data_dir: PathLike | None,
    kept: list[Item] | None,
) -> Shots:
    """No question is both asked and shown."""
    if isinstance(few_shot, Integral):
        return drawn(task, items, int(few_shot), n_cases, seed, data_dir, kept)
    examples = [] if isinstance(few_shot, list | tuple) and not few_shot else [*load(few_shot, data_dir=data_dir)]
    if shown := len(items) - len(asked := without(items, examples)):
        warnings.warn(f"{shown} items are among the few-shot examples, and are not asked", stacklevel=4)
    return Shots(asked, examples)
