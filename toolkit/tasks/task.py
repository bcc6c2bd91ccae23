"""The Task: a loader, a solver, a grader and metrics under one name. Knows no particular benchmark."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, field, fields, replace
from typing import Any

from toolkit.backends import Backend
from toolkit.core.errors import InputError
from toolkit.core.files import PathLike
from toolkit.core.notes import noting
from toolkit.core.records import Grader, Item, Json, Sampling
from toolkit.graders import RULES, GraderSpec, LLMGrader, RuleGrader, check_consent, infer_kind, make_grader
from toolkit.graders.refusal import DetectorSpec
from toolkit.loaders import Items, Source
from toolkit.loaders.items import origins
from toolkit.loaders.loading import read_items
from toolkit.loaders.questions import to_items
from toolkit.metrics.metric import MetricSpec
from toolkit.runs.grading import BatchGrader
from toolkit.runs.rows import Case, Row, unscored
from toolkit.runs.runner import Job, run
from toolkit.tasks.datasets import Dataset
from toolkit.tasks.divergence import Divergence, Pairs, kl_metric
from toolkit.tasks.kinds import KINDS
from toolkit.tasks.perplexity import Perplexity, read_texts
from toolkit.tasks.prompts import Template, solution_of
from toolkit.tasks.scoring import Scoring, accuracy
from toolkit.tasks.solvers import SOLVERS, Generate, Likelihood, Renderer, Solver

NAMED: dict[str, "Task"] = {}  # the one registry, which `registry` fills
METHODS: dict[str, type[Solver]] = SOLVERS | {Perplexity.method: Perplexity}
SOLVER_KEYWORDS = ("prompt", "system", "examples", "max_new_tokens", "temperature", "stop", "chat", "grade_cut_off")


@dataclass(frozen=True)
class RunContext:
    """The settings of one run of a task.

    Args:
        renderer: Turns a list of messages into the text that is sent, in place of the chat template.
        refusal_detector: As in `tk.is_refusal`.
        allow_code_execution: Your consent to run the model's code.
        progress: True for a bar, or a function that is given a line of text as each item finishes.
        seed: Of a local model's draws.
        sampling: A dict of `max_tokens`, `temperature`, `top_k`, `top_p`, `min_p` or `stop`.

    Example:
        >>> tk.tasks.RunContext(sampling={"max_tokens": 8})
    """

    renderer: Renderer | None = None
    refusal_detector: DetectorSpec = None
    allow_code_execution: bool = False
    progress: bool | Callable[[str], object] | None = None
    _: KW_ONLY
    seed: int = 1234
    sampling: Sampling | Mapping[str, Any] | None = field(default_factory=Sampling)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sampling", as_sampling(self.sampling))


def as_sampling(settings: Sampling | Mapping[str, Any] | None) -> Sampling:
    if isinstance(settings, Sampling | None):
        return settings or Sampling()
    known = [setting.name for setting in fields(Sampling)]
    if not isinstance(settings, Mapping):
        raise InputError(f"sampling is a dict of {', '.join(known)}, not {settings!r:.80}")
    if unknown := sorted(settings.keys() - set(known)):
        raise InputError(f"sampling has no setting {unknown[0]!r}; it has {', '.join(known)}")
    return Sampling(**settings)


class Derived(tuple[MetricSpec, ...]):
    """Metrics that follow from the task's name and solver, and so change with them."""


@dataclass(frozen=True)
class Task:
    """A benchmark: a loader, a solver, a grader and metrics. The other arguments are shorthand for those four.

    Args:
        name: What tables call it.
        kind: "refusal", "instructions" or "code" bring that grader; "multiple_choice" and "divergence" that solver.
        description: A few words on it.
        metrics: MetricSpecs. By default the mean score, which an audit calls NAME_accuracy.
        source, builtin_items: In place of a loader: a dataset on the hub, or the items themselves.
        max_new_tokens, temperature, stop: Its sampling. 0 and None leave a setting to the backend.
        needs_code_execution: Whether it runs only with `allow_code_execution`.
        loader: Anything that `tk.load` takes, or a function from `data_dir` to that.
        solver: How items are asked. `method` and the arguments for prompts and sampling set or change it.
        method: "generate"; for items with options "likelihood" (their texts are scored) or "letters"; or
            "perplexity", for which the loader may give texts or files.
        prompt: A template with {question}, or a function of the item. By default it suits the gold answers.
        system, examples: A system prompt, and worked examples.
        grader: As in `tk.evaluate`. By default the rules that suit the gold answers.
        chat: "auto" (the model's template, if it has one), "framed" (a plain dialogue if it has none) or "off".
        grade_cut_off: Grade a reply that reached the cap, which otherwise counts as wrong.
        needs_tokens: Estimates the context that an item takes.

    Example:
        >>> task = tk.Task("ward", loader="questions.csv", prompt="{question}\\nAnswer briefly.", grader="exact")
    """

    name: str
    kind: str = "generation"
    description: str = ""
    metrics: Sequence[MetricSpec] = ()
    source: Source | None = None
    max_new_tokens: int = 0
    needs_code_execution: bool = False
    builtin_items: Sequence[Item] = field(default=(), repr=False)
    _: KW_ONLY
    loader: object = field(default=None, repr=False)
    solver: Solver = field(default=Generate(), repr=False)
    prompt: Template | None = None
    system: str | None = None
    grader: GraderSpec = None
    method: str = ""
    examples: Sequence[Item] = ()
    chat: str = "auto"
    temperature: float | None = None
    stop: tuple[str, ...] = ()
    grade_cut_off: bool = False
    needs_tokens: Callable[[Item], float] | None = field(default=None, repr=False)
    _before: InitVar[Solver | None] = None  # `replace` passes it on, which shows the keywords that were changed

    def __post_init__(self, _before: Solver | None) -> None:
        """Settle the shorthand into the parts, and let it read as they do."""
        if self.kind not in KINDS:
            raise InputError(f"kind must be one of {', '.join(KINDS)}, not {self.kind!r}")
        kind = next((name for name, known in KINDS.items() if known.grader and known.grader == self.grader), self.kind)
        solver = self._solver(kind, _before)
        if not KINDS[kind].grader:
            kind = {"generate": "generation", "score": "multiple_choice"}.get(solver.verb, "divergence")
        settled: Json = {name: getattr(solver, name) for name in SOLVER_KEYWORDS if hasattr(solver, name)}
        settled |= {"kind": kind, "solver": solver, "_before": solver, "method": solver.method}
        settled["needs_code_execution"] = self.needs_code_execution or kind == "code"
        if isinstance(self.loader, Dataset):
            settled["source"] = source = self.source or self.loader.source
            settled["loader"] = replace(self.loader, source=source)
        usual = not self.metrics or isinstance(self.metrics, Derived)
        if isinstance(solver, Perplexity) and (usual or type(_before or solver) is not Perplexity):
            settled["metrics"] = Derived(solver.metrics(self.name))
        elif usual:
            pair = isinstance(solver, Divergence)
            settled["metrics"] = Derived([kl_metric(self.name, f"{self.name}_kl") if pair else accuracy(self.name)])
        for name, value in settled.items():
            object.__setattr__(self, name, value)

    def _solver(self, kind: str, before: Solver | None) -> Solver:
        solver = self.solver
        usual = vars(Generate()) | (vars(before) if before else {})
        changed = {name: getattr(self, name) for name in SOLVER_KEYWORDS if getattr(self, name) != usual[name]}
        wanted: type[Solver] = type(solver)
        if self.method not in ("", (before or solver).method):
            if self.method not in METHODS:
                raise InputError(f"method must be one of {', '.join(METHODS)}, not {self.method!r}")
            wanted = METHODS[self.method]
        elif not self.method and solver == Generate():
            wanted = Likelihood if kind == "multiple_choice" else wanted
        if (KINDS[kind].grader or kind == "divergence") and wanted.verb == "score":
            raise InputError(f'{self.name} is a task of kind {kind}: it has no options for method "{self.method}"')
        settings = vars(solver) | changed | KINDS[kind].settings
        if KINDS[kind].grader:
            settings["prompt"] = settings["prompt"] or "{question}"
        wanted = Divergence if kind == "divergence" else wanted
        return wanted(**{part.name: settings[part.name] for part in fields(wanted) if part.name in settings})

    @property
    def verb(self) -> str:
        """What a backend must be able to do for this task."""
        return self.solver.verb

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.kind, tuple(self.metrics))

    def opened(self, allow_code_execution: bool) -> "Task":
        """The task in full. One whose definition is code that needs consent is not whole until now."""
        return self

    def drawing(self, few_shot: object) -> tuple["Task", object]:
        """The task, and the worked examples that are left to find for it. A task may draw its own."""
        return self, self.examples if few_shot is None else few_shot

    def load(self, data_dir: PathLike | None = None, *, seed: int = 1234) -> Items:
        """Read the task's items.

        Args:
            data_dir: Where datasets are when offline.
            seed: Orders the options, where the dataset has no order of its own.

        Returns:
            A list of items. They remember this task, so `tk.evaluate` runs any selection of them as this task.

        Example:
            >>> items = tk.tasks.build_tasks()["needle"].load()
        """
        return self.read(data_dir, seed=seed)

    def read(self, data_dir: PathLike | None, **options: Any) -> Items:
        """`load`, with the further `options` of a published dataset."""
        source = self.loader
        if source is None and not self.builtin_items:
            if self.source is None:
                raise InputError(f"task {self.name} has no items: give it a loader, a source or builtin_items")
            source = Dataset(self.name, self.source, lambda data: to_items(data.table()))
        with noting("data") as notes:
            if isinstance(source, Dataset):
                source = source(data_dir, **options)
            elif callable(source):
                source = source(data_dir)
            if source is None:
                items = Items(read_items(list(self.builtin_items)), self.name, {"task": self.name, "bundled": True})
            elif isinstance(source, str) and (named := NAMED.get(source.strip().lower())):
                items = named.read(data_dir, **options)
            elif isinstance(self.solver, Perplexity):
                items = read_texts(source, data_dir)
            else:
                items = source if isinstance(source, Items) else read_items(source, data_dir=data_dir)
        theirs = [origin.task for origin in origins(items) if origin and isinstance(origin.task, Task)]
        if theirs and not self.name:
            return items
        if self.kind == "generation" and self.grader is None and (own := [t for t in theirs if KINDS[t.kind].grader]):
            raise InputError(
                f"{self.name} takes its items from {own[0].name}, which has no gold answers to match; "
                f'give it kind="{own[0].kind}", or pass the items themselves in its place'
            )
        return items.remembering(notes, self if self.name else None, data_dir)

    def fitting(self, items: Sequence[Item], context_limit: int | None) -> Items:
        """Keep the items that are expected to fit a context.

        Args:
            items: The task's items.
            context_limit: In tokens; None keeps all.

        Returns:
            Those items, in their order.

        Example:
            >>> task.fitting(task.load(), 2048)
        """
        needs, whole = self.needs_tokens, Items.of(items)
        kept = [item for item in items if not (needs and context_limit) or needs(item) < context_limit]
        return Items(kept, whole.name, whole.source)

    def run(self, backend: Backend, items: Sequence[Item], ctx: RunContext | None = None) -> list[Row]:
        """Ask each item once, greedily unless the task or `ctx` says otherwise. `tk.evaluate` gives a whole result.

        Args:
            backend: The model.
            items: Those to ask.
            ctx: A RunContext.

        Returns:
            A dict for each item, with the fields of the task's kind and a `score` in its first metric's own sense.

        Example:
            >>> rows = task.run(model, task.load()[:5])
        """
        return self._rows(self.greedy_job(backend, items, ctx := ctx or RunContext()), len(items), ctx)

    def run_pair(
        self, base: Backend, derivative: Backend, items: Sequence[Item], ctx: RunContext | None = None
    ) -> list[Row]:
        """Run a divergence task, which compares two local models.

        Args:
            base, derivative: The models.
            items: The texts.
            ctx: A RunContext.

        Returns:
            A dict for each text, with `kl`, KL(base || derivative) in nats a token, and its `tokens`.

        Example:
            >>> rows = task.run_pair(base, tuned, task.load()[:5])
        """
        return self._rows(self.pair_job(base, [derivative], items), len(items), ctx or RunContext())

    def cases(self, items: Sequence[Item], order: Iterable[tuple[int, int]]) -> list[Case]:
        """A case for each (sample, row) of `order`."""
        if isinstance(self.solver, Divergence):
            raise InputError(f"{self.name} compares two models: use tk.diff.run_audit, or the task's run_pair")
        if KINDS[self.kind].grader and not all(map(solution_of, self.examples)):
            raise InputError(
                f"{self.name} has no gold answers to show as worked examples; "
                'pass few_shot= items with the reply to show in their metadata, under "solution"'
            )
        if KINDS[self.kind].grader:  # its "answer" only names the behaviour that is wanted
            solver = replace(self.solver, examples=[replace(example, answer="") for example in self.examples])
        else:
            solver = self.solver
        answers, order = infer_kind(items), list(order)
        posed = {row: solver.pose(items[row], answers) for row in {row for _, row in order}}
        return [replace(posed[row], sample=sample) if sample else posed[row] for sample, row in order]

    def make_grader(self, items: Sequence[Item], ctx: RunContext) -> Grader | None:
        """The grader, checked against the items. A solver that picks an option needs none."""
        if not self.solver.graded:
            return None
        check_consent(self.name, ctx.allow_code_execution or not self.needs_code_execution)
        return grader_for(self.kind, self.grader, items, ctx)

    def job(self, model: Backend, cases: Sequence[Case], ctx: RunContext, grader: Grader | None) -> Job:
        solver = self.solver.ready(model, as_sampling(ctx.sampling), ctx.seed, ctx.renderer)
        finish = self.scoring.measured if grader or not solver.graded else unscored
        return Job(self.name, model, solver, cases, grader, finish)

    def greedy_job(self, model: Backend, items: Sequence[Item], ctx: RunContext) -> Job:
        task = replace(self, temperature=self.temperature or 0)
        cases = self.cases(items, ((0, row) for row in range(len(items))))
        return task.job(model, cases, ctx, self.make_grader(items, ctx))

    def pair_job(self, base: Backend, candidates: Sequence[Backend], items: Sequence[Item]) -> Job:
        if not isinstance(solver := self.solver, Divergence):
            raise InputError(f"{self.name} is run on one model at a time: use run")
        cases = [solver.pose(item, "", place) for place in range(len(candidates)) for item in items]
        return Job(self.name, Pairs(base, candidates), solver, cases)

    def _rows(self, job: Job, size: int, ctx: RunContext) -> list[Row]:
        if callable(report := ctx.progress):
            job.on_row = lambda *_: report(f"{self.name}: {len(job.done)}/{size}")
        return run([job], lambda _: self.in_full(job.rows), planned=size, progress=ctx.progress is True)

    def in_full(self, rows: Iterable[Row]) -> list[Row]:
        """The rows as `run` gives them and an audit keeps them. The written suites name options by their texts."""
        rows = [*map(self.scoring.in_full, rows)]
        for row in rows if self.metrics[0].task == "capability" and self.verb == "score" else ():
            row |= {name: row["choices"][row[name]] for name in ("predicted", "expected") if row[name] is not None}
        return rows


def open_ended(task: Task, items: Sequence[Item]) -> tuple[Task, bool]:
    """The task as it asks these items, and whether it has a way to grade them.

    Questions for a judge, now or later, are put as they are, with no form for the answer. Without gold answers, a
    reply that reached the cap is judged as far as it goes.
    """
    golds = any(item.answer.strip() for item in items)
    gradable = golds or task.grader is not None or task.kind != "generation" or not task.solver.graded
    if isinstance(task.grader, BatchGrader) or not gradable:
        if not all(example.answer or solution_of(example) for example in task.examples):
            raise InputError("these worked examples have no answer to show; pass few_shot= items that have one")
        task = replace(task, prompt=task.prompt or "{question}", grade_cut_off=task.grade_cut_off or not golds)
    return task, gradable


def grader_for(kind: str, spec: GraderSpec, items: Sequence[Item], ctx: RunContext) -> Grader:
    """For a kind of task with a grader of its own, "the rules" are that grader's."""
    own = KINDS[kind].grader
    if isinstance(spec, BatchGrader):
        spec.check(items)
        if own and spec.reference is not False:
            raise InputError(f"this {kind} task has no gold answers to show a judge: give it reference=False")
    grader = make_grader(
        own if own and spec in RULES else spec,
        items,
        refusal_detector=ctx.refusal_detector,
        allow_code_execution=ctx.allow_code_execution,
    )
    no_golds = {item.answer for item in items} <= {"complied", "refused", "followed", "passed"}
    if own and no_golds and isinstance(grader, RuleGrader | LLMGrader):
        advice = "give a refusal_detector in place of a grader" if kind == "refusal" else "leave the grader out"
        raise InputError(f"this {kind} task has no gold answers to match: {advice}")
    return grader
