"""Small sets of our own, which come with the package: short answers, options, and open questions for a judge."""

from functools import partial
from pathlib import Path
from typing import Literal

from toolkit.core.files import PathLike
from toolkit.loaders import Items, read_table
from toolkit.loaders.questions import to_items
from toolkit.tasks.solvers import Generate
from toolkit.tasks.task import Task

BRIEFLY = Generate("{question}\nAnswer in one short sentence.")


def read(name: str, data_dir: PathLike | None, answer: Literal[False] | None = None) -> Items:
    items = to_items(read_table(Path(__file__).with_name("bundled") / f"{name}.csv"), answer=answer)
    return Items(items, name, {"dataset": name, "bundled": True, "sha256": items.source["sha256"]})


TASKS = [
    Task("demo", loader=partial(read, "demo"), solver=BRIEFLY),
    Task("demo_choice", loader=partial(read, "demo_choice")),
    Task("demo_open", loader=partial(read, "demo_open", answer=False), solver=BRIEFLY, grade_cut_off=True),
]
