"""Sets of labelled examples: reading, writing and splitting them. Knows no model."""

import json
import math
import os
import random
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from toolkit.core.checks import whole_number
from toolkit.core.errors import InputError
from toolkit.core.files import MAX_BYTES, PathLike, decode, parse_json, read_bytes, read_json, write_atomically
from toolkit.core.records import Json, digest
from toolkit.decisions import columns
from toolkit.decisions.questions import Example, state_hash
from toolkit.loaders import Table, read_table
from toolkit.loaders.cells import blank, plain
from toolkit.loaders.loading import refuse
from toolkit.loaders.sources import choose_split
from toolkit.loaders.tables import SUFFIXES, is_lines, split_name
from toolkit.metrics.guarantees import check_share

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict
    from pandas import DataFrame

ExampleSource: TypeAlias = "PathLike | Json | Sequence[Example | Json] | DataFrame | Dataset | DatasetDict"

BUNDLED = Path(__file__).parent / "bundled"
FIELDS = ("state", "questions", "answers", "gold", "request", "labelled_by_model")


class Examples(list[Example]):
    """Checked examples. `source` says where they came from, and `report` how an import, fetch or synthesis went."""

    def __init__(self, examples: Iterable[Example], source: Json, report: Json | None = None) -> None:
        super().__init__(examples)
        self.source, self.report = dict(source), report
        self.columns: dict[str, str] = {}  # of a table: those that the text and the label were read from

    @property
    def text_columns(self) -> list[str]:
        return self.columns["text"].split(", ") if self.columns else []

    @property
    def document(self) -> Json:
        return {"examples": [example.document() for example in self]}

    def save(self, path: PathLike) -> Path:
        """Write the examples as ster's flat JSON.

        Args:
            path: The file.

        Returns:
            Its path.

        Example:
            >>> examples.save("data/tickets.json")
        """
        return write_document(path, self.document)

    def hashes(self) -> list[str]:
        return [state_hash(example.state) for example in self if example.labels]

    def provenance(self) -> Json:
        makers = sorted({example.labelled_by for example in self if example.labelled_by})
        return {"source": self.source, "examples": len(self), "sha256": digest(self.document), "labelled_by": makers}

    def __repr__(self) -> str:
        return f"<{len(self)} examples with {sum(len(example.labels) for example in self)} labelled questions>"


def write_document(path: PathLike, document: object) -> Path:
    return write_atomically(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def load_request(source: object, where: str = "the request") -> Example:
    """A request from a dict, its JSON text or a file."""
    if isinstance(source, Example):
        return source
    if isinstance(source, bytes) or (isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith("{")):
        source = parse_json(source, where, unique=True)
    elif isinstance(source, str | os.PathLike):
        where, source = os.fspath(source), read_json(source, MAX_BYTES, unique=True)
    return _parsed(Example.request, source, where)


def load_examples(
    source: ExampleSource,
    *,
    text: str | Sequence[str] | None = None,
    label: str | None = None,
    instructions: str | None = None,
    instructions_column: str | None = None,
    type: str | None = None,
    options: Sequence[str] | Mapping[str, object] | None = None,
    question_id: str | None = None,
    questions: Mapping[str, Json] | None = None,
    label_base: int | None = None,
    split: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    count: int | None = None,
    per_label: int | None = None,
) -> Examples:
    """Read and check labelled examples. A table gives one question, unless `questions` names several.

    Args:
        source: ster's JSON, typed-decisions rows, "demo", or a table with a text and a label column.
        text, label: Those columns, where their names do not say. There may be several of text.
        instructions, instructions_column: The question that the labels answer, or the column that holds each row's.
        type: "choice", "score" or "noul". By default "noul" for yes/no labels, and otherwise "choice".
        options: Their names, or a dict from name to description; a score's go lowest first. By default the labels
            found.
        question_id: The question's name; by default "label".
        questions: Several questions, as in a request, with a column named for each id.
        label_base: 0 or 1, from which whole-number labels count the options.
        split: Of a DatasetDict.
        encoding, sheet: Of a file that is not UTF-8, and of a workbook.
        header: The columns of a file that has no header row.
        labels: Take only a table's rows that have one of these.
        count: Take this many examples, at random with a fixed seed.
        per_label: Of those, take at random just enough that each label has this many, as for shots.

    Returns:
        The examples, as a list that knows its source.

    Example:
        >>> tk.decisions.load_examples("tickets.csv", text="body", label="team", instructions="Who should take it?")
    """
    checked = partial(_checked, count=count, per_label=per_label)
    if isinstance(source, str) and source == "demo":
        demo = load_examples(BUNDLED / "shop.csv", questions=read_json(BUNDLED / "shop_questions.json"))
        refuse("the demo", labels=labels)
        return checked(demo, "the demo", {"dataset": "demo"})
    layout = columns.Layout(
        text, label, instructions, instructions_column, type, options, question_id, questions, label_base
    )
    if (datasets := sys.modules.get("datasets")) and isinstance(source, datasets.DatasetDict):
        source = source[choose_split(source, split, "the DatasetDict")]
    content: Any = source
    where, origin = "the examples", getattr(source, "source", None) if _listed(source) else None
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        where, origin = str(path), {"file": str(path.absolute())}
        if (suffix := split_name(path)[1]) == ".json" or suffix not in (*SUFFIXES, ".xls"):
            data = read_bytes(path)
            try:
                content = parse_json(decode(data, path, encoding), path, unique=True)
            except InputError as error:
                if not (suffix == ".json" and is_lines(error)):
                    raise
    if isinstance(content, Mapping) and "examples" in content:
        if not isinstance(content := content["examples"], list | tuple):
            raise InputError(f'{where}: "examples" must be a list')
    elif isinstance(content, Mapping) and _is_example(content):
        content = [content]
    elif not (_listed(content) and (not content or any(map(_is_example, content)))):
        expect = [*layout.expected(), *FIELDS[:2]]
        table = read_table(source, expect=expect, encoding=encoding, sheet=sheet, header=header)
        table = table if labels is None else columns.with_labels(table, layout, labels)
        if table.find("questions", "request.questions"):
            return checked(_decoded(table), table.label, table.source)
        tabled = checked(columns.examples(table, layout), table.label, table.source)
        tabled.columns = columns.columns_used(table, layout)
        return tabled
    refuse("examples that are not in a table", labels=labels)
    parsed = [_parsed(Example.labelled, raw, f"{where}, example {index}") for index, raw in enumerate(content)]
    listed = checked(parsed, where, origin or {"object": "list"})
    listed.columns = source.columns if isinstance(source, Examples) else {}
    return listed


def split(examples: ExampleSource, holdout: float | Sequence[float], *, seed: int = 1234) -> tuple[Examples, ...]:
    """Part examples at random. Each part keeps the order of the whole.

    Args:
        examples: Anything that `load_examples` takes.
        holdout: The fraction to hold out, or several.
        seed: Decides which.

    Returns:
        The examples that remain, then a held-out set for each fraction.

    Example:
        >>> tuning_set, calibration_set, test_set = tk.decisions.split("demo", [0.25, 0.25])
    """
    shares = [check_share("holdout", share) for share in (holdout if isinstance(holdout, Sequence) else [holdout])]
    if sum(shares) >= 1:
        raise InputError(f"the held-out fractions {shares} leave nothing over")
    loaded = load_examples(examples)
    order = random.Random(whole_number("seed", seed, 0)).sample(range(len(loaded)), len(loaded))
    held: list[list[int]] = []
    for share in shares:
        size = min(max(math.floor(len(loaded) * share + 0.5), 1), len(order) - 1)
        held, order = [*held, order[:size]], order[size:]
    origin = loaded.source | {"holdout": shares, "seed": int(seed)}
    parts = [Examples([loaded[i] for i in sorted(at)], origin | {"part": n}) for n, at in enumerate([order, *held])]
    for part in parts:
        part.columns = loaded.columns
    if repeats := sum(len(set(part.hashes())) for part in parts) - len(set(loaded.hashes())):
        warnings.warn(f"the sets overlap: {repeats} repeated states fell on both sides of the split", stacklevel=2)
    return tuple(parts)


def _listed(source: object) -> bool:
    return isinstance(source, list | tuple)


def _is_example(raw: object) -> bool:
    if not isinstance(raw, Mapping):
        return isinstance(raw, Example)
    return any(isinstance(raw.get(key), Mapping) for key in ("questions", "request", "answers"))


def _parsed(parse: Callable[[object], Example], raw: object, where: str) -> Example:
    try:
        return raw if isinstance(raw, Example) else parse(plain(raw))
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _decoded(table: Table) -> list[Example]:
    """Rows that each hold a whole example, whose parts may be JSON in a text cell."""
    found = {name: column for name in FIELDS if (column := table.find(name))}
    examples = []
    for record in table:
        raw = {name: value for name, column in found.items() if not blank(value := record.get(column))}
        encoded = isinstance(raw.get("questions"), str)
        for name, value in raw.items():
            if encoded and isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
                try:
                    raw[name] = parse_json(value, f"{table.label}, row {record.row}, {name}")
                except InputError:
                    if name != "state":
                        raise
        examples.append(_parsed(Example.labelled, raw, f"{table.label}, row {record.row}"))
    return examples


def _checked(examples: list[Example], where: str, source: Json, count: int | None, per_label: int | None) -> Examples:
    if not examples:
        raise InputError(f"{where}: there is no example")
    if not any(example.labels for example in examples):
        raise InputError(f'{where}: no question has a label; give them under "answers", by question id')
    if count is not None and whole_number("count", count, 1) < len(examples):
        drawn = sorted(random.Random(1234).sample(range(len(examples)), count))
        examples, source = [examples[place] for place in drawn], source | {"count": count}
    if per_label is not None:
        examples = _some_of_each(examples, whole_number("per_label", per_label, 1))
        source = source | {"per_label": per_label}
    return Examples(examples, source)


def _some_of_each(examples: list[Example], least: int) -> list[Example]:
    have: Counter[tuple[str, str]] = Counter()
    kept = []
    for place in random.Random(1234).sample(range(len(examples)), len(examples)):
        labels = [(key, examples[place].questions[key].names[label]) for key, label in examples[place].labels.items()]
        if any(have[label] < least for label in labels):
            have.update(labels)
            kept.append(place)
    return [examples[place] for place in sorted(kept)]
