"""The form of the eval notebook."""

from collections.abc import Mapping
from dataclasses import replace

from toolkit.core.errors import InputError
from toolkit.core.records import LETTERS, Json
from toolkit.graders import KINDS
from toolkit.loaders import Items
from toolkit.runs.wording import counted
from toolkit.tasks.registry import load
from toolkit.tasks.task import METHODS
from toolkit.widgets.fields import Call, Field, Section
from toolkit.widgets.form import Form
from toolkit.widgets.markup import prose, table
from toolkit.widgets.parsing import located, name_or_path, number
from toolkit.widgets.preview import checked_backend, first_prompt
from toolkit.widgets.sections import PAPER, WHOLE, dataset_fields, folded, model_section

DEMO_PAIR = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
IN_THE_DEMO = "only in the demo"


def eval_form(
    parameters: Mapping[str, object] | None = None,
    *,
    model: str | None = None,
    other_model: str | None = None,
    server: str | None = None,
    other_server: str | None = None,
    dataset: str = "demo",
    data_dir: str | None = None,
    n_cases: int | None = None,
    repeats: int = 1,
    method: str | None = None,
    grader: str | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
) -> Form:
    """The eval notebook's form. Each argument is a field's first value.

    Args:
        parameters: The first values of any fields, by name. A notebook passes `globals()`.
        model, other_model: The model, and the one to compare it with, if any.
        server, other_server: Their servers' URLs; with none, they run here.
        dataset, data_dir: A name or a path, and the folder of named datasets when offline.
        n_cases, repeats, method, grader, max_tokens, temperature: As in `tk.evaluate`.

    Returns:
        The form. `form["model"]` and `form["other"]` are arguments for `tk.backend`, and `form["run"]` for
        `tk.evaluate`. With no model to compare with, `form["other"]` is empty.

    Example:
        >>> form = tk.widgets.eval_form(model="org/small", other_model="org/large", dataset="gsm8k")
    """
    keywords = dict(locals())
    dataset_field, *reading = dataset_fields()
    sections = {
        "model": model_section("Model"),
        "other": model_section("Model to compare with", "other", prefix="other_", required=False, hint="none"),
        "run": Section("Evaluation", "run = tk.evaluate(model, {})", [dataset_field, *USUAL, *reading, *ASKING]),
        "paper": PAPER,
    }
    return EvalForm("eval", sections, parameters, keywords)


def _template(text: str) -> str:
    if "{question}" not in text:
        raise InputError("must hold {question}")
    return text


UNSET, GRADERS = "the backend's default", ("rules", *KINDS, "llm")
USUAL = [
    Field("n_cases", "Cases", parse=WHOLE, hint="all"),
    Field("max_tokens", "Max tokens", parse=WHOLE, hint=UNSET),
    Field("repeats", "Repeats", 1, parse=WHOLE),
]
ASKING = folded(
    "How to ask and grade",
    [
        Field("method", "Method", options={"the dataset's own": None} | {name: name for name in METHODS}),
        Field("grader", "Grader", options=GRADERS, free=True, parse=name_or_path(*GRADERS), hint="a name or a script"),
        Field("temperature", "Temperature", parse=number(float, 0), hint=UNSET),
        Field("top_p", "Top p", parse=number(float, 0, 1), hint=UNSET),
        Field("top_k", "Top k", parse=number(int, 0), hint=UNSET),
        Field("min_p", "Min p", parse=number(float, 0, 1), hint=UNSET),
        Field("few_shot", "Few-shot examples", parse=number(int, 0), hint="none"),
        Field("seed", "Seed", parse=number(int, 0), hint="1234"),
        Field("system", "System prompt", lines=2, hint="none"),
        Field("prompt", "Prompt template", parse=_template, lines=2, hint="with {question}; blank suits the dataset"),
        Field("refusal_detector", "Refusal detector", parse=located, hint="rules"),
        Field("allow_code_execution", "Run the model's code, with no sandbox", False),
    ],
)


class EvalForm(Form):
    def _read(self, section: str) -> Json:
        arguments = super()._read(section)
        if section == "other":
            if arguments.get("model") == IN_THE_DEMO and "server" not in arguments:
                demo = self._read("model") == {"model": DEMO_PAIR[0]} and self._read("run")["items"] == "demo"
                return arguments | {"model": DEMO_PAIR[1]} if demo else {}
            if arguments.get("model", IN_THE_DEMO) == IN_THE_DEMO:
                if "server" in arguments:
                    raise InputError("Model to compare with, Model: name the model that the server has")
                return {}
        if section == "run" and isinstance(items := arguments["items"], Call):
            shared = {name: arguments[name] for name in ("data_dir", "seed") if name in arguments}
            arguments["items"] = replace(items, named=items.named | shared)
        return arguments

    def _preview(self) -> str:
        from toolkit.evaluation.evaluate import evaluate

        run = self["run"]
        items = run["items"] if isinstance(run["items"], Items) else load(run["items"], data_dir=run.get("data_dir"))
        model = checked_backend(self["model"])
        other = checked_backend(self["other"]) if self["other"] else None
        plan = f"{model.name} is compared with {other.name}." if other else f"{model.name} is evaluated alone."
        return as_read(items, plan) + first_prompt(model, lambda one: evaluate(one, **run, progress=False))


def as_read(items: Items, plan: str) -> str:
    found, first = items.source.get("columns", {}), items[:3]
    cells = {
        "id": [item.id for item in first],
        "question": [item.question for item in first],
        "choices": ["  ".join(map("{}) {}".format, LETTERS, item.choices)) for item in first],
        "answer": [item.answer for item in first],
    }
    cells = {role: column for role, column in cells.items() if any(column)}
    names = {role: ", ".join(name) if isinstance(name, list) else name for role, name in found.items()}
    head = [role if names.get(role, role) == role else f"{role} (from {names[role]})" for role in cells]
    others = f" Other columns: {', '.join(first[0].metadata)}." * bool(first[0].metadata)
    opening = prose(f"{items.name} has {counted(len(items), 'question')}.{others} {plan}")
    return opening + table(head, zip(*cells.values(), strict=True), longest=160)
