"""evalbook: say, in a paper, how good a language model is.

Each name is imported on first use, so that `import toolkit` loads neither pandas nor torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolkit import decisions, diff, metrics, tail, widgets
    from toolkit.backends import backend
    from toolkit.compat.replies import load_replies
    from toolkit.core.errors import EvalbookError, GraderError
    from toolkit.core.records import Item, Verdict
    from toolkit.evaluation import combine, compare, compare_sequentially, rerun, study, tokens_needed
    from toolkit.evaluation.evaluate import evaluate
    from toolkit.evaluation.pairing import pairwise
    from toolkit.evaluation.rubrics import rubric_judge
    from toolkit.graders import grade
    from toolkit.graders.refusal import is_refusal
    from toolkit.paper import export
    from toolkit.saved import list_runs, open_run
    from toolkit.tasks import Task
    from toolkit.tasks.registry import load

__all__ = [
    "EvalbookError",
    "GraderError",
    "Item",
    "Task",
    "Verdict",
    "backend",
    "combine",
    "compare",
    "compare_sequentially",
    "decisions",
    "diff",
    "evaluate",
    "export",
    "grade",
    "is_refusal",
    "list_runs",
    "load",
    "load_replies",
    "metrics",
    "open_run",
    "pairwise",
    "rerun",
    "rubric_judge",
    "study",
    "tail",
    "tokens_needed",
    "widgets",
]

_HOMES = {
    "EvalbookError": "core.errors",
    "GraderError": "core.errors",
    "Item": "core.records",
    "Task": "tasks",
    "Verdict": "core.records",
    "backend": "backends",
    "combine": "evaluation",
    "compare": "evaluation",
    "compare_sequentially": "evaluation",
    "evaluate": "evaluation",
    "export": "paper",
    "grade": "graders",
    "is_refusal": "graders.refusal",
    "list_runs": "saved",
    "load": "tasks.registry",
    "load_replies": "compat.replies",
    "open_run": "saved",
    "pairwise": "evaluation",
    "rerun": "evaluation",
    "rubric_judge": "evaluation",
    "study": "evaluation",
    "tokens_needed": "evaluation",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"toolkit.{_HOMES[name]}"), name)
    if name in __all__ or name in ("backends", "evaluation", "runs", "suites", "tasks", "errors", "stopping"):
        return import_module(f"toolkit.{name}")
    raise AttributeError(f"module 'toolkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
