"""The form of the decisions notebook, its table of mistakes, and the box that tries a new text."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from IPython.display import display

from toolkit.backends import Backend, backend
from toolkit.core.errors import InputError
from toolkit.core.records import Json
from toolkit.runs.wording import counted
from toolkit.widgets.browser import Browser, browse
from toolkit.widgets.fields import Field, Section
from toolkit.widgets.form import Form
from toolkit.widgets.markup import MUTED, View, prose, table
from toolkit.widgets.parsing import existing, mapping, number, phrases
from toolkit.widgets.preview import checked_backend, first_prompt
from toolkit.widgets.results import mark, slug
from toolkit.widgets.sections import BASES, FILE_OPTIONS, PAPER, WHOLE, folded, model_section
from toolkit.widgets.trial import some, try_state

if TYPE_CHECKING:
    from toolkit.decisions import Benchmark, Calibration
    from toolkit.decisions.examples import Examples
    from toolkit.decisions.tuning_run import Tuning

__all__ = ["decisions_form", "mistakes", "try_state"]

HELD_OUT = [0.25, 0.25]
SPLIT = f"tuning_set, calibration_set, test_set = tk.decisions.split(examples, {HELD_OUT})"
SHOTS = 2  # for each label, in the run with shots where the form asks for none
TYPES = {"as the labels show": None, "choice": "choice", "score": "score", "yes or no": "noul"}


def decisions_form(
    parameters: Mapping[str, object] | None = None,
    *,
    model: str | None = None,
    server: str | None = None,
    adapter: str | None = None,
    examples: str = "demo",
    permutations: int = 0,
    ece_bins: int = 10,
    error_rate: float | None = None,
    tune: bool = False,
    readout: str = "letters",
    shots_per_label: int = 0,
) -> Form:
    """The decisions notebook's form. Each argument is a field's first value.

    Args:
        parameters: The first values of any fields, by name. A notebook passes `globals()`.
        model, server, adapter: As in `tk.backend`.
        examples: ster's JSON, a table or "demo".
        permutations, ece_bins, error_rate, readout: As in `tk.decisions.calibrate`.
        shots_per_label: How many examples of each label to put in the prompt.
        tune: Whether to train an adapter too.

    Returns:
        The form. Its sections "model", "examples", "reading", "fit" and "tuning" are arguments for `tk.backend`,
        `load_examples`, `benchmark`, `calibrate` and `tune`.

    Example:
        >>> form = tk.widgets.decisions.decisions_form(model="org/small", examples="tickets.csv")
    """
    keywords = dict(locals())
    found = "blank finds it"
    layout = [
        Field("text", "Text column", parameter="text_column", hint=found),
        Field("label", "Label column", parameter="label_column", hint=found),
        Field("type", "Question type", parameter="question_type", options=TYPES),
        Field("label_base", "Labels count from", options=BASES),
        Field("options", "Options", parse=phrases, lines=2, hint="the labels found; a score's levels go lowest first"),
        Field("questions", "Several questions", parse=mapping, lines=2, hint="a dict, with a column for each key"),
        Field("instructions_column", "Question column", hint="where each row has its own"),
        *FILE_OPTIONS,
    ]
    data = [
        Field("source", "Examples", "demo", parse=_source, required=True, positional=True, parameter="examples"),
        Field("instructions", "Question", hint="what a table's labels answer"),
        Field("labels", "Only these labels", parse=phrases, lines=2, hint="all of a table's"),
        Field("count", "Rows", parse=WHOLE, parameter="n_rows", hint="all; or this many, at random"),
        *folded("How to read a table", layout),
    ]
    reading = [
        Field("readout", "Read the options by", "letters", options=["names", "letters"]),
        Field("shots_per_label", "Shots a label", 0, parse=number(int, 0), required=True),
        Field(
            "permutations", "Orders of letters", 0, parse=number(int, 0), required=True, hint="0 is every cyclic order"
        ),
        Field("ece_bins", "Bins", 10, parse=number(int, 1, 1000), required=True),
    ]
    fit = [
        Field("error_rate", "Error rate", parse=_share, hint="for a threshold and sets; blank for none"),
        Field("per_type", "A temperature for each question type", False),
        Field("bias", "A bias for each option", False),
        Field("unlabelled", "Unlabelled texts", parse=existing, hint="a file; more texts to correct the prior over"),
    ]
    steps = [
        Field("epochs", "Epochs", parse=WHOLE, hint="3"),
        Field("learning_rate", "Learning rate", parse=number(float, 1e-9, 1), hint="0.001"),
        Field("rank", "Rank", parse=WHOLE, hint="8"),
        Field("batch_size", "Batch size", parse=WHOLE, hint="8"),
        Field("max_sequence", "Longest row", parse=WHOLE, hint="2048 tokens"),
    ]
    training = [Field("on", "Tune", False, parameter="tune"), *folded("How to tune", steps)]
    sections = {
        "model": model_section("Model"),
        "examples": Section("Examples", f"examples = tk.decisions.load_examples({{}})\n{SPLIT}", data),
        "reading": Section("Benchmark", "base = tk.decisions.benchmark(model, test_set, {})", reading),
        "fit": Section("Calibration", "calibration = tk.decisions.calibrate(model, calibration_set, {})", fit),
        "tuning": Section("Tuning", "tuning = tk.decisions.tune(model, tuning_set, output='adapter', {})", training),
        "paper": PAPER,
    }
    return DecisionsForm("decisions", sections, parameters, keywords)


class DecisionsForm(Form):
    """The tuning switch is no argument of `tune`, and the settings of reading also bear on the calls after it."""

    _cannot_score: Json | None = None  # the model's arguments, where a preview has found that it has only letters

    @property
    def tune(self) -> bool:
        return self.controls["tuning", "on"].value

    @property
    def code(self) -> str:
        code = super().code if self.tune else super().code.rpartition("\n")[0]
        if not (count := self._shots_per_label):
            return code
        code = code.replace(SPLIT, f"{SPLIT}\nshots = tk.decisions.load_examples(tuning_set, per_label={count})")
        return re.sub(r"(?<=\(model, )(test|calibration)_set", r"\g<0>, shots=shots", code)

    def shots(self, tuning_set: "Examples") -> "Examples | None":
        """As many of each label as the form asks for."""
        from toolkit.decisions import load_examples

        return load_examples(tuning_set, per_label=count) if (count := self._shots_per_label) else None

    async def readings(
        self, model: Backend, tuning_set: "Examples", test_set: "Examples", done: "Benchmark"
    ) -> dict[str, "Benchmark"]:
        """Benchmarks by letters, by names, and by names with shots. One that cannot be had is left out, with why."""
        from toolkit.decisions import benchmark, load_examples

        shots = load_examples(tuning_set, per_label=self._shots_per_label or SHOTS)
        ways = [("letters", None), ("names", None), ("names", shots)]
        own = self["reading"]["readout"], shots if self._shots_per_label else None
        runs = {}
        for readout, shown in ways + [own] * (own not in ways):
            name = readout + (f", {counted(len(shown), 'shot')}" if shown else "")
            settings = self["reading"] | {"readout": readout, "shots": shown, "control": False}
            try:
                asked = (readout, shown) == own
                runs[name] = done if asked else await self.results.once(benchmark, model, test_set, **settings)
            except InputError as error:
                display(View(prose(f"Left out: {name}. {str(error).splitlines()[0]}", MUTED)))
        return runs

    @property
    def _shots_per_label(self) -> int:
        return super()._read("reading")["shots_per_label"]

    async def tuning(self, examples: "Examples") -> "Tuning | None":
        """With Tune ticked, train an adapter in a folder that is named for the model, the examples and the settings."""
        from toolkit.decisions import tune

        if not self.tune:
            return None
        model, settings = backend(**self._untuned()), self["tuning"]
        folder = self.results.folder / f"decisions-adapter_{slug(model.name)}_{mark(model, examples, settings)[:8]}"
        return await self.results.once(tune, model, examples, output=str(folder), resume=True, **settings)

    def tuned(self, tuning: "Tuning | None") -> Backend | None:
        """The model with that adapter, if Tune is still ticked."""
        if not self.tune or tuning is None:
            return None
        if tuning.partial:
            raise InputError("the tuning was stopped; run its cell again to finish it, or untick Tune")
        arguments: Json = self._untuned() | {"adapter": tuning.path, "name": f"{tuning.model}, tuned"}
        return backend(**arguments)

    def _untuned(self) -> Json:
        return {name: value for name, value in self["model"].items() if name != "adapter"}

    def _read(self, section: str) -> Json:
        arguments = super()._read(section)
        if section == "reading":
            del arguments["shots_per_label"]
            if self._cannot_score and self._cannot_score == super()._read("model"):
                arguments["readout"] = "letters"
        if section == "fit":
            return self["reading"] | arguments
        if section == "tuning":
            del arguments["on"]
            named = {"readout": "names"} if self["reading"]["readout"] == "names" else {}
            return {"permutations": self["reading"]["permutations"], **named, **arguments}
        return arguments

    def _preview(self) -> str:
        from toolkit.decisions import calibrate, load_examples, split
        from toolkit.decisions.questions import show

        if self.tune and "server" in self["model"]:
            raise InputError("tuning needs the weights, which a server does not give; untick Tune, or clear Server")
        with self.explaining("examples"):
            examples = load_examples(**self["examples"])
        with warnings.catch_warnings(action="ignore"):  # the notebook's own split gives them
            parts = split(examples, HELD_OUT)
        labels: dict[str, Counter[str]] = {}
        for example in examples:
            for key, label in example.labels.items():
                labels.setdefault(key, Counter())[example.questions[key].titles[label]] += 1
        rows = ([key, some([f"{name} ({n})" for name, n in own.most_common()], 26)] for key, own in labels.items())
        model, asked = checked_backend(self["model"]), super()._read("reading")["readout"]
        self._cannot_score = None if "score" in model.verbs else super()._read("model")
        self._refresh()
        instead = f"{model.name} cannot score names, so its options are read by letters."
        sizes = "{} for tuning, {} for calibration and {} for testing".format(*map(len, parts))
        columns = "".join(f" The {role} is from the column {name}." for role, name in examples.columns.items())
        return (
            prose(f"{counted(len(examples), 'example')}: {sizes}.{columns}")
            + table(["question", "labels"], [*rows][:10])
            + prose(instead) * (self["reading"]["readout"] != asked)
            + first_prompt(
                model,
                lambda one: calibrate(one, parts[2], shots=self.shots(parts[0]), **self["reading"], progress=False),
                holding=show(parts[2][0].state),
            )
        )


def _source(text: str) -> str:
    return "demo" if text.lower() == "demo" else existing(text)


def mistakes(run: "Benchmark | Calibration", count: int = 10) -> Browser:
    """Browse the wrong answers, starting with those that the model was surest of.

    Args:
        run: A benchmark or a calibration.
        count: The rows on a page.

    Returns:
        The row browser.

    Example:
        >>> tk.widgets.decisions.mistakes(run, 5)
    """
    return browse(run, show="counted wrong", sort="-probability", page_size=count)


def _share(text: str) -> float:
    if (value := number(float, 0, 1)(text)) in (0, 1):
        raise InputError("must lie strictly between 0 and 1")
    return value
