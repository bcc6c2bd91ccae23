"""The form of the judging notebook."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from toolkit.core.errors import InputError
from toolkit.core.records import Json
from toolkit.evaluation.evaluate import evaluate
from toolkit.evaluation.label_files import is_kept
from toolkit.evaluation.labelled import origin
from toolkit.evaluation.result import EvalRun
from toolkit.evaluation.rubrics import rubric_judge
from toolkit.graders.verdicts import RUBRICS
from toolkit.loaders import Items
from toolkit.tasks import benchmarks
from toolkit.tasks.registry import load
from toolkit.widgets.evaluation import ASKING, IN_THE_DEMO, USUAL, as_read
from toolkit.widgets.fields import Field, Section
from toolkit.widgets.form import Form
from toolkit.widgets.markup import MUTED, prose
from toolkit.widgets.parsing import existing, mapping, number, phrases, root, whole_numbers
from toolkit.widgets.preview import checked_backend, first_prompt
from toolkit.widgets.sections import NAMING, PAPER, dataset_fields, folded, model_argument, model_section

__all__ = ["judge_form"]

DEMO = "demo_open"
DEMO_LABELS = Path(benchmarks.__file__).with_name("bundled") / "demo_open_labels.csv"
PICKED = {"say which": None, "at random": True, "by choice, as overrides": False}


def _rubric(text: str) -> object:
    """Names with commas between them, a dict of criteria, or else the user's own words."""
    names = phrases(text.lower())
    return mapping(text) if text.startswith("{") else names if names[1:] and {*names} <= {*RUBRICS} else text


def _scale(text: str) -> tuple[float, ...]:
    if len(ends := tuple(whole_numbers(0, 100)(text.replace("to", " ").replace("-", " ")))) != 2:
        raise InputError("must be the lowest and the highest grade, such as 1 to 5")
    return ends


JUDGING = [
    *model_argument(Field("model", "Judge", required=True, positional=True, hint=NAMING, parameter="judge_model")),
    Field("rubric", "Rubric", "helpful", parse=_rubric, lines=2, required=True, hint=f"words, or {', '.join(RUBRICS)}"),
    Field("scale", "Scale", parse=_scale, hint="such as 1 to 5; blank is pass or fail"),
    Field("explain", "Ask for its reasons", False),
]
LABELLING = [
    Field("label", "Replies to label", 30, parse=number(int, 0), hint="of each model", parameter="n_labels"),
    Field("by", "Labelled by", "the authors", required=True, parameter="labelled_by"),
    Field("labels", "Kept in", "data/labels.json", parse=lambda text: (root() / Path(text).expanduser()).as_posix()),
]
LOADING = [
    Field("source", "File", parse=lambda text: text if text == IN_THE_DEMO else existing(text), parameter="label_file"),
    Field("random", "Picked", options=PICKED, parameter="label_file_random"),
    Field("by", "Labelled by", hint="who, for the methods text", parameter="label_file_by"),
    Field("label", "Label column", hint="label", parameter="label_column"),
    Field("values", "Its words", parse=mapping, hint='such as {"good": "pass"}', parameter="label_values"),
]


def judge_form(parameters: Mapping[str, object] | None = None) -> "JudgeForm":
    """The judging notebook's form.

    Args:
        parameters: The first values of any fields, by name. A notebook passes `globals()`.

    Returns:
        The form. `form["model"]` and `form["other"]` are arguments for `tk.backend`, `form["run"]` for `tk.evaluate`,
        `form["judge"]` for `tk.rubric_judge` and `form["labelling"]` for `tk.widgets.browse`. `form.labelled(run)`
        gives a run the labels of the form's file.

    Example:
        >>> form = tk.widgets.judge.judge_form({"model": "org/a", "other_model": "org/b", "judge_model": "org/large"})
    """
    dataset, *reading = dataset_fields()
    asking = [one for one in ASKING if one.name not in ("method", "grader", "refusal_detector", "allow_code_execution")]
    questions = [replace(dataset, value=DEMO), *USUAL, *reading, *folded("How to ask", asking)]
    sections = {
        "model": model_section("Model"),
        "other": model_section("Model to compare with", "other", prefix="other_"),
        "judge": Section("Judging", "judge = tk.rubric_judge({})", sorted(JUDGING, key=lambda one: bool(one.fold))),
        "run": Section("Questions", "run = tk.evaluate(model, {}, grader=judge)", questions),
        "file": Section("Labels from a file", "run = run.with_labels({})", LOADING),
        "labelling": Section("Your own labels", "tk.widgets.browse(run, {})", LABELLING),
        "paper": PAPER,
    }
    return JudgeForm("judge", sections, parameters)


class JudgeForm(Form):
    def labelled(self, run: EvalRun) -> EvalRun:
        """Give a run the labels of the form's file. The demo's are passed over where the replies are others.

        Args:
            run: Of either model.

        Returns:
            The run with those labels; as it is, if the form names no file.

        Example:
            >>> run = form.labelled(run)
        """
        if not (file := self["file"]):
            return run
        try:
            with self.explaining("file"):
                return run.with_labels(**file)
        except InputError:
            if file["source"] != str(DEMO_LABELS):
                raise
            warnings.warn(f"The demo's labels are of other replies than {run.model} gave here.", stacklevel=2)
            return run

    def _read(self, section: str) -> Json:
        arguments = super()._read(section)
        if section != "file":
            return arguments
        if arguments.get("source") == IN_THE_DEMO:
            judge, demo = self._read("judge"), {"source": str(DEMO_LABELS), "random": True, "by": "model-labelled"}
            same = self._read("run")["items"] == DEMO and judge["rubric"] == "helpful" and "scale" not in judge
            return demo if same else {}
        return arguments if "source" in arguments else {}

    def _preview(self) -> str:
        run, file, judge = self["run"], self["file"], rubric_judge(**self["judge"])
        items = run["items"] if isinstance(run["items"], Items) else load(run["items"], data_dir=run.get("data_dir"))
        model, other = (checked_backend(self[section]) for section in ("model", "other"))
        judge.judge.model.identity()
        if file and not is_kept(file["source"]):
            origin(file.get("random"), file.get("by"))
        plan = f"{judge.judge.model.name} judges the replies of {model.name} and {other.name}."
        rubric = prose(f"The rubric: {' '.join(judge.criteria.values())}", MUTED)
        run |= {"grader": judge, "progress": False}
        asked = first_prompt(model, lambda one: evaluate(one, **run))
        return as_read(items, plan) + rubric + asked
