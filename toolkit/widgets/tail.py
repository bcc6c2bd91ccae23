"""The forms of the two long-context notebooks, and the replies of one cell."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from toolkit.core.errors import InputError
from toolkit.core.records import Json
from toolkit.runs.rows import records
from toolkit.runs.wording import counted
from toolkit.saved import open_benchmark
from toolkit.tail.building import SHORTEST
from toolkit.tail.planting import KINDS, checked_kinds, plant
from toolkit.tail.questions import Question
from toolkit.widgets.browser import Browser, browse
from toolkit.widgets.fields import Call, Field, Section
from toolkit.widgets.form import Form
from toolkit.widgets.markup import prose, table
from toolkit.widgets.parsing import existing, located, number, several, whole_numbers
from toolkit.widgets.preview import checked_backend, first_prompt
from toolkit.widgets.results import Results
from toolkit.widgets.review import review
from toolkit.widgets.sections import FILE_OPTIONS, PAPER, WHOLE, dataset_fields, folded, model_argument, model_section

if TYPE_CHECKING:
    from toolkit.tail import Benchmark, TailRun

__all__ = ["build_form", "replies", "review", "test_form"]

DEMO = Call("tk.tail.build", ["demo"], {"lengths": [120, 1400], "depths": [0, 100], "questions": 12, "rivals": 2})
LENGTHS, DEPTHS = whole_numbers(SHORTEST), whole_numbers(0, 100)
READING = ("choices", "answer_base", "answer_is_text", "encoding", "sheet")  # of a file of questions
METHODS = ("auto", "generate", "greedy", "likelihood", "letters")


def build_form(
    parameters: Mapping[str, object] | None = None,
    *,
    document: str = "demo",
    lengths: Sequence[int] | None = None,
    depths: Sequence[int] | None = None,
    questions: int | str = 10,
    tokenizer: str | None = None,
    writer: str | None = None,
    server: str | None = None,
) -> Form:
    """The form that builds a long-context benchmark. Each argument is a field's first value.

    Args:
        parameters: The first values of any fields, by name. A notebook passes `globals()`.
        document: A file, a folder or "demo".
        lengths, depths, questions, tokenizer: As in `tk.tail.build`, whose `kind` and `rivals` are parameters too.
        writer, server: The model that writes the questions, and its server's URL. With none, facts are planted.

    Returns:
        The form. `form["build"]` holds the arguments for `tk.tail.build`, and `form.saved` is the saved benchmark that
        was named in place of building one.

    Example:
        >>> form = tk.widgets.tail.build_form(lengths=[500, 2000], depths=[0, 50, 100])
    """
    keywords = dict(locals())
    more = [
        *FILE_OPTIONS[:2],
        *(
            replace(one, within="questions", parameter=f"questions_{one.name}", label=_of_questions(one))
            for one in dataset_fields()
            if one.name in READING
        ),
        Field("attempts", "Attempts", parse=WHOLE, hint="20 for each question wanted"),
        Field("max_tokens", "Max tokens", parse=WHOLE, hint="of the writer's and the checker's replies"),
        Field("seed", "Seed", 1234, parse=number(int, 0)),
    ]
    fields = [
        Field(
            "texts", "Document", "demo", parse=_document, required=True, parameter="document", hint="a file or folder"
        ),
        Field("questions", "Questions", 10, parse=_questions, call="tk.load", hint="how many, or a file of your own"),
        Field("lengths", "Lengths", parse=LENGTHS, required=True, hint="in tokens, with commas between"),
        Field("depths", "Depths", parse=DEPTHS, required=True, hint="in percent, with commas between"),
        Field("kind", "Kinds to plant", parse=_kinds, options=KINDS, free=True, hint="lookup; several with commas"),
        Field("rivals", "Rival facts", parse=number(int, 0), hint="5, or as many as fit"),
        Field("tokenizer", "Tokenizer", parse=located, hint="hub id or folder; best the tested model's"),
        *folded("More about the build", more),
        *model_argument(Field("generator", "Writer", parameter="writer", hint="blank plants facts"), server="server"),
        *model_argument(Field("checker", "Checker", hint="blank uses the writer")),
    ]
    saved = _benchmark_field(parameters or {}, "blank builds a new one")
    sections = {
        "build": Section("New benchmark", "bench = tk.tail.build({})", fields),
        "saved": Section("Or review a saved one", "", [saved]),
        "paper": PAPER,
    }
    return BuildForm("tail-build", sections, parameters, keywords)


class BuildForm(Form):
    @property
    def saved(self) -> "Benchmark | None":
        return open_benchmark(path) if (path := self["saved"].get("bench")) else None

    @property
    def code(self) -> str:
        return f"bench = tk.open_run({path!r})" if (path := self._read("saved").get("bench")) else super().code

    def _preview(self) -> str:
        from toolkit.backends import Backend
        from toolkit.tail import build
        from toolkit.tail.layout import SEPARATOR
        from toolkit.tail.own import read_questions
        from toolkit.tail.texts import read_documents

        if (saved := self.saved) is not None:
            return prose(f"Nothing is built: the saved benchmark is opened, with {saved.headline}.")
        asked = self["build"]
        documents = read_documents(asked["texts"], encoding=asked.get("encoding"), sheet=asked.get("sheet"))
        rows = ([f"{len(text):,}", " ".join(text[:400].split())] for text in documents[:3])
        found = prose(f"{counted(len(documents), 'document')}, of {sum(map(len, documents)):,} characters in all.")
        found += table(["characters", "opening"], rows, longest=160)
        if not isinstance(own := asked.get("questions", 0), int):
            questions = list(read_questions(own, SEPARATOR.join(documents))[0].values())
            said = f"The evidence of {counted(len(questions), 'question')} is in the text, each once."
            return found + prose(said) + _examples(questions[:3])
        if not (writer := asked.pop("generator", None)):
            kinds, rivals = checked_kinds(asked.get("kind"), asked.get("rivals"))
            said = "Made-up facts such as these will be planted, so no model is asked."
            return found + prose(said) + _examples(plant("", [0], kinds, 1, rivals, asked.get("seed", 0)))
        writer = writer if isinstance(writer, Backend) else checked_backend({"model": writer})
        return found + first_prompt(writer, lambda one: build(**asked, generator=one, progress=False))


def test_form(
    parameters: Mapping[str, object] | None = None,
    *,
    model: str | None = None,
    server: str | None = None,
    benchmark: str | None = None,
    method: str = "generate",
) -> Form:
    """The form that tests a model on long contexts. Each argument is a field's first value.

    Args:
        parameters: The first values of any fields, by name. A notebook passes `globals()`.
        model, server: The model, and its server's URL if it does not run here.
        benchmark: A saved one, or TAIL's QA file. With none, a small one is built.
        method: As in `tk.tail.test`; or "auto", which is "likelihood" here and "generate" on a server.

    Returns:
        The form. `form["model"]` holds the arguments for `tk.backend`, and `form["test"]` those for `tk.tail.test`.
        `form["other"]` is for the model to compare with (the parameter `other_model`), and is empty if there is none.

    Example:
        >>> form = tk.widgets.tail.test_form(model="org/small", benchmark="bench.json")
    """
    keywords = dict(locals())
    more = [
        Field("samples", "Samples", parse=WHOLE, hint="5"),
        Field("temperature", "Temperature", parse=number(float, 0), hint="0.8"),
        Field("max_tokens", "Max tokens", parse=number(int, -1), hint="32 here, no cap on a server"),
    ]
    fields = [
        _benchmark_field(parameters or {}, "a saved one or TAIL's QA file; blank is a demo"),
        Field("method", "Method", "generate", options=METHODS),
        Field("lengths", "Lengths", parse=LENGTHS, hint="all that were built"),
        Field("depths", "Depths", parse=DEPTHS, hint="all that were built"),
        *folded("How to generate", more),
    ]
    test = Section("Test", "run = tk.tail.test(model, {})", fields)
    other = model_section("Model to compare with", "other", prefix="other_", required=False, hint="none")
    sections = {"model": model_section("Model"), "other": other, "test": test, "paper": PAPER}
    return TestForm("tail-test", sections, parameters, keywords)


test_form.__test__ = False  # type: ignore[attr-defined]


class TestForm(Form):
    """A blank benchmark stands for a small one of planted facts."""

    def __getitem__(self, section: str) -> dict[str, Any]:
        if section == "test" and self._read("test")["bench"] is DEMO:
            newest = "".join(f" The newest that you saved is {path}." for path in _saved(self.results)[:1])
            warnings.warn(f"No benchmark is named in the form, so this is the demo benchmark.{newest}", stacklevel=2)
        return super().__getitem__(section)

    def _read(self, section: str) -> Json:
        arguments = super()._read(section)
        if section == "other" and "model" not in arguments:
            if "server" in arguments:
                raise InputError("Model to compare with, Model: name the model that the server has")
            return {}
        if section != "test":
            return arguments
        if arguments["method"] == "auto":
            arguments["method"] = "generate" if "server" in self._read("model") | self._read("other") else "likelihood"
        return {"bench": DEMO} | arguments

    def _preview(self) -> str:
        from toolkit.tail import test

        asked = self["test"]
        bench = open_benchmark(asked.pop("bench"))
        first = records(bench.select(asked.get("lengths"), asked.get("depths"))[:1])[0]
        other = f" The model is compared with {checked_backend(self['other']).name}." if self["other"] else ""
        return prose(f"{bench.headline}. The method is {asked['method']}.{other}") + first_prompt(
            checked_backend(self["model"]),
            lambda one: test(one, bench, **asked, progress=False),
            holding="".join(bench.paragraphs(first)),  # the controls come before it
        )


def _document(text: str) -> str:
    """A parameter may be a whole text, but a short line is a path even if it is mistyped."""
    return "demo" if text.lower() == "demo" else text if len(text) > 255 or "\n" in text else existing(text)


def _questions(text: str) -> float | str:
    return WHOLE(text) if re.fullmatch(r"[-+\d.,\s]+", text) else existing(text)


def _kinds(text: str) -> list[str]:
    return checked_kinds(several(str)(text), None)[0]


def _of_questions(field: Field) -> str:
    return f"Questions' {field.name}" if field.name in ("encoding", "sheet") else field.label


def _examples(questions: Sequence[Question]) -> str:
    rows = ([one.kind, one.question, one.right, one.evidence] for one in questions)
    return table(["kind", "question", "answer", "evidence"], rows, longest=900)


def _saved(results: Results) -> list[str]:
    return [row["path"] for row in results.saved("tail-benchmark")]


def _benchmark_field(parameters: Mapping[str, object], hint: str) -> Field:
    options = _saved(Results.of(parameters))
    return Field("bench", "Benchmark", parse=existing, options=options, free=True, parameter="benchmark", hint=hint)


def replies(run: "TailRun") -> Browser:
    """Pick a cell or a control, and read its replies beside the window, with the evidence marked.

    Args:
        run: A result of `tk.tail.test`.

    Returns:
        The row browser.

    Example:
        >>> tk.widgets.tail.replies(run)
    """
    return browse(run)
