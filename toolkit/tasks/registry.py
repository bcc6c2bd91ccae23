"""The one registry of tasks by name, and `tk.load`, which takes those names or the user's own data."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from importlib import import_module
from typing import Literal
from warnings import warn

from toolkit.core.errors import InputError, MissingFileError
from toolkit.core.files import PathLike
from toolkit.core.notes import noting
from toolkit.core.records import Json
from toolkit.loaders import Items
from toolkit.loaders.items import origins
from toolkit.loaders.loading import HUB_ID, locate, read_items, refuse
from toolkit.tasks.benchmarks import FILES
from toolkit.tasks.datasets import Dataset
from toolkit.tasks.harness import harness_task, is_harness
from toolkit.tasks.task import NAMED, Task

NAMED.update({task.name: task for file in FILES for task in import_module(f"toolkit.tasks.benchmarks.{file}").TASKS})
NAMES = tuple(NAMED)


def named(source: object) -> Task | None:
    """The task that a name stands for."""
    if isinstance(source, Task):
        return source
    if is_harness(source):
        return harness_task(str(source))
    return NAMED.get(source.strip().lower()) if isinstance(source, str) else None


def known_names(name: str) -> str:
    """The end of every error about a name."""
    near = get_close_matches(name.strip().lower(), NAMED, 1)
    return f"{', '.join(NAMED)}" + "".join(f"; did you mean {guess}?" for guess in near)


def load(
    source: object,
    *,
    data_dir: PathLike | None = None,
    split: str | None = None,
    seed: int = 1234,
    question: str | None = None,
    answer: str | Literal[False] | None = None,
    choices: str | Sequence[str] | None = None,
    id: str | None = None,
    answer_base: int | None = None,
    answer_is_text: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
    header: Sequence[str] | None = None,
    config: str | None = None,
    revision: str | None = None,
    allow_code_execution: bool = False,
) -> Items:
    """Read questions, in their own order.

    Args:
        source: A task, its name or "lm-eval:NAME", a path, a hub id, a DataFrame, a Dataset or a list.
        data_dir: Where named datasets are when offline, and where a relative path is also looked for.
        split, config, revision: Of a dataset on the hub.
        seed: Orders GPQA's options.
        question, answer, id: Name columns, or dotted paths into nested records. Questions for a judge need no
            answers; `answer=False` says so where a column might be taken for them.
        choices: One column, a list of columns, or [] for none.
        answer_base, answer_is_text: Say whether numeric answers count the options from 0 or 1, or are their texts.
        encoding, sheet: Of a text file that is not UTF-8, and of a workbook.
        header: The columns of a file that has no header row.
        allow_code_execution: Your consent, for a task of lm-eval's that runs code even to load.

    Returns:
        A list of Items. Those of a task remember it, so any selection of them runs as that task.

    Example:
        >>> short = [item for item in tk.load("demo") if len(item.question) < 40]
    """
    columns: Json = {"question": question, "answer": answer, "choices": choices, "id": id}
    settled: Json = {"answer_base": answer_base, "answer_is_text": answer_is_text or None}
    reading: Json = {"split": split, "revision": revision, "encoding": encoding, "sheet": sheet, "header": header}
    if task := named(source):
        refuse(f"the named dataset {task.name}", config=config, **columns, **settled)
        if not isinstance(task.loader, Dataset) and split not in (None, "test"):
            raise InputError(f'{task.name} has no split "{split}"; pass split= one of "test"')
        return task.opened(allow_code_execution).read(data_dir, seed=seed, **reading)
    if isinstance(source, str) and not (locate(source, data_dir) or HUB_ID.fullmatch(source)):
        raise MissingFileError(f"{source!r} is not a file, a hub id (owner/name) or one of {known_names(source)}")
    with noting("data") as notes:
        items = read_items(source, data_dir=data_dir, config=config, **reading, **columns, **settled)
    return items if any(origins(items)) else items.remembering(notes)


def task_of(items: Items) -> Task:
    """The task that loaded these items, or one with the default prompt and grader.

    Items of several tasks keep the solver and the grader, if those are the same for all.
    """
    found = [origin.task if origin and isinstance(origin.task, Task) else None for origin in origins(items)]
    tasks = [task for task in found if task]
    if not tasks:
        return Task(items.name)
    first, names = tasks[0], ", ".join(dict.fromkeys(task.name for task in tasks))
    if names != first.name and any(task.method == "lm-eval" for task in tasks):
        raise InputError(f"these items come from {names}, which have their own metrics; evaluate each, then tk.combine")
    if first.method == "lm-eval" or all(
        (task.solver, task.grader, task.kind) == (first.solver, first.grader, first.kind) for task in tasks
    ):
        if len(tasks) < len(found):  # some were made by hand
            return replace(first, name=f"{names} and others")
        return first if names == first.name else replace(first, name=items.name, metrics=())
    if any(task.grader is not None or task.kind not in ("generation", "multiple_choice") for task in tasks):
        raise InputError(f"these items come from {names}, which are not graded alike; evaluate each, then tk.combine")
    warn(f"these items come from {names}, which are not asked alike, so all get the default prompt", stacklevel=3)
    return Task(items.name)
