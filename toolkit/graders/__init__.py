"""Reply and gold in, verdict out. Knows no backend, loader or run."""

import copy
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import cast

from toolkit.core.errors import InputError
from toolkit.core.files import PathLike
from toolkit.core.records import Generates, Grader, Item, Verdict
from toolkit.graders.code import CodeGrader
from toolkit.graders.custom import FunctionGrader, ScriptGrader, has_code
from toolkit.graders.ifeval import InstructionGrader
from toolkit.graders.llm import LLMGrader, check_extractable
from toolkit.graders.refusal import DetectorSpec, RefusalGrader
from toolkit.graders.rules import KINDS, MIXED, RuleGrader, grade, infer_kind, reader_for
from toolkit.graders.working import WorkingGrader

__all__ = ["KINDS", "FunctionGrader", "LLMGrader", "RuleGrader", "ScriptGrader", "grade", "infer_kind", "make_grader"]

GraderSpec = PathLike | Grader | Generates | Callable[[str, str], bool | float | Verdict] | None

RULES = (None, "rules", "regex")
# A name is all that a saved run needs in order to be graded again.
NAMES = ("rules", "regex", *KINDS, MIXED, "working", "digits", "refusal", "instructions", "code")


def make_grader(
    spec: GraderSpec,
    items: Iterable[Item],
    *,
    refusal_detector: DetectorSpec = None,
    allow_code_execution: bool = False,
) -> Grader:
    """The grader that `spec` names, with every item checked against it."""
    items = list(items)
    match spec:
        case "refusal":
            return RefusalGrader(refusal_detector, items)
        case "instructions":
            return InstructionGrader(items)
        case "code":
            check_consent("this task", allow_code_execution)
            return CodeGrader(items)
    grader = _build(spec)
    if not isinstance(grader, RuleGrader | LLMGrader):
        return grader
    if grader.kind is None:
        grader = copy.copy(grader)
        grader.kind = infer_kind(items)
        grader.description = {**grader.description, "kind": grader.kind}
    for item in items:
        try:
            reader_for(item.answer, grader.kind, item.choices)
        except InputError as error:
            advice = "correct it or choose another grader" + ", such as tk.rubric_judge" * (not item.answer.strip())
            raise InputError(f"item {item.id}: {error}; {advice}") from None
    if isinstance(grader, LLMGrader):
        check_extractable(items, grader.kind)
    return grader


def check_consent(task: str, allowed: bool) -> None:
    if not allowed:
        raise InputError(
            f"{task} runs code that the model wrote, with no sandbox; pass allow_code_execution=True to agree"
        )


def _build(spec: GraderSpec) -> Grader:
    match spec:
        case None | "rules" | "regex":
            return RuleGrader()
        case "working":
            return WorkingGrader()
        case "digits":
            return FunctionGrader(has_code)
        case str() if spec in (*KINDS, MIXED):
            return RuleGrader(spec)
        case os.PathLike():
            return ScriptGrader(spec)
        case str() if spec != "llm" and (set(spec) & set("./") or Path(spec[:200]).is_file()):
            return ScriptGrader(spec)
    if not isinstance(spec, type):
        if callable(spec) and all(hasattr(spec, name) for name in ("description", "extracts", "threads")):
            return cast(Grader, spec)
        if hasattr(spec, "generate"):
            return LLMGrader(cast(Generates, spec))
        if callable(spec):
            return FunctionGrader(spec)  # type: ignore[arg-type]
    raise InputError(
        f"unknown grader {spec!r:.80}; give rules, a kind ({', '.join(KINDS)}), a script's path, a model or a function"
    )
