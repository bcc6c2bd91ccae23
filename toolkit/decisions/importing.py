"""Making labelled examples from JSONL rows, or from a dataset on the hub. Knows no model."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from toolkit.core.checks import whole_number
from toolkit.core.errors import BackendError, InputError, MissingFileError
from toolkit.core.files import PathLike, decode, parse_json, read_bytes
from toolkit.decisions.examples import Examples
from toolkit.decisions.questions import MOST_OPTIONS, Example, Question, as_integer, parse_questions
from toolkit.loaders import Source
from toolkit.loaders.cells import blank, fold, quoted
from toolkit.loaders.sources import from_hub
from toolkit.loaders.tables import json_lines


class RateLimitedError(BackendError):
    """The hub asks to be tried later."""


def import_jsonl(path: PathLike, *, question_id: str, instructions: str, encoding: str | None = None) -> Examples:
    """Make examples from lines of {"context", "options", "label"}, each as one choice.

    Args:
        path: The file. A label counts its line's options from 0.
        question_id, instructions: The question's name, and what it asks.
        encoding: Of a file that is not UTF-8.

    Returns:
        The examples. Lines that could not be used are in `.report["rejected"]`.

    Example:
        >>> tk.decisions.import_jsonl("rows.jsonl", question_id="topic", instructions="What is it about?")
    """
    _check_asking(question_id, instructions)
    examples, rejected = [], []
    for number, line in json_lines(decode(read_bytes(path), path, encoding), os.fspath(path)):
        try:
            examples.append(_imported(line, question_id, instructions))
        except InputError as error:
            rejected.append({"line": number, "reason": error.args[0], "cause": error.args[1]})
    if not examples:
        first = "; line {line}: {cause}".format(**rejected[0]) if rejected else ""
        raise InputError(f"{path} has no usable row{first}")
    if rejected:
        warnings.warn(
            "rejected {} rows of {}; line {line}: {cause}".format(len(rejected), path, **rejected[0]), stacklevel=2
        )
    counts = {"rows": len(examples) + len(rejected), "examples": len(examples), "rejected": rejected}
    return Examples(examples, {"file": str(Path(path).absolute())}, {"source": os.fspath(path), **counts})


def fetch(
    dataset: str,
    *,
    config: str | None = None,
    split: str = "train",
    text_field: str = "text",
    label_field: str = "label",
    question_id: str = "label",
    instructions: str,
    count: int,
    offset: int = 0,
) -> Examples:
    """Make examples from a classification dataset, through `datasets`.

    Args:
        dataset, config, split: Its id on the hub, and which part of it.
        text_field, label_field: Its columns. The label's class names become the options.
        question_id, instructions: The question's name, and what it asks.
        count, offset: How many rows to take, and how many to pass over first.

    Returns:
        The examples, with the count of each label in `.report`.

    Example:
        >>> tk.decisions.fetch("fancyzhx/ag_news", instructions="What is it about?", count=200)
    """
    _check_asking(question_id, instructions)
    count, offset = whole_number("count", count, 1), whole_number("offset", offset, 0)
    try:
        table = from_hub(Source(dataset, config, f"{split}[{offset}:{offset + count}]"))
    except InputError as error:
        if _rate_limited(dataset, error):
            raise RateLimitedError(f"the hub is rate-limiting requests for {dataset}; try again later") from error
        if not isinstance(error, MissingFileError) or "corresponds to no data" in str(error.__cause__):
            raise InputError(f"{dataset} has no usable row in {split} from offset {offset}") from error
        if Path(dataset).is_dir():
            raise InputError(f"cannot load {dataset}: {error.__cause__}") from error
        raise
    texts, labels = table.require(text_field), table.require(label_field)
    if not (classes := table.classes.get(labels[-1])):
        raise InputError(f"column {quoted(label_field)} of {dataset} is not a class label; load it with load_examples")
    asked = parse_questions(
        {question_id: {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(classes)}}
    )
    examples, counts = [], Counter(dict.fromkeys(classes, 0))
    for record in table:
        state, label = record.get(texts), record.get(labels)
        name = classes[label] if isinstance(label, int) and 0 <= label < len(classes) else label
        if not blank(state) and isinstance(name, str) and name in classes:
            examples.append(Example(state, asked, {question_id: asked[question_id].index(name)}))
            counts[name] += 1
    if not examples:
        raise InputError(f"{dataset} has no usable row: each of the {len(table)} has a blank text or an unknown label")
    report = {"dataset": dataset, "config": config, "split": split, "options": classes, "requested": count}
    sizes = {"rows": len(table), "examples": len(examples), "skipped": len(table) - len(examples)}
    return Examples(examples, table.source, report | sizes | {"label_counts": dict(counts)})


def _check_asking(question_id: str, instructions: str) -> None:
    if blank(question_id) or blank(instructions):
        raise InputError("the question id and the instructions must not be blank")


def _imported(line: str, key: str, instructions: str) -> Example:
    """Raises InputError(reason, cause)."""
    try:
        row = parse_json(line, "the row")
    except InputError as error:
        raise InputError("shape", str(error)) from None
    fields = {fold(name): value for name, value in row.items()} | row if isinstance(row, dict) else {}
    context, options, label = fields.get("context"), fields.get("options"), as_integer(fields.get("label"))
    if not (isinstance(context, str) and isinstance(options, list) and type(label) is int) or not all(
        isinstance(option, str) for option in options
    ):
        raise InputError("shape", 'a row has a text "context", a list of texts "options" and a whole number "label"')
    names = [option.strip() for option in options]
    for wrong, reason, cause in [
        (blank(context), "blank_context", "the context is blank"),
        (not 2 <= len(names) <= MOST_OPTIONS, "option_count", f"{len(names)} options, not 2 to {MOST_OPTIONS:,}"),
        (not all(names), "blank_option", "an option is blank"),
        (len(set(names)) < len(names), "repeated_option", "an option is repeated"),
        (not 0 <= label < len(names), "label_range", f"the label {label} is not from 0 to {len(names) - 1}"),
    ]:
        if wrong:
            raise InputError(reason, cause)
    question = Question.parse({"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(names)})
    return Example(context, {key: question}, {key: question.index(names[label])})


def _rate_limited(dataset: str, error: BaseException) -> bool:
    """By the failure's own causes or else by asking: a hub that refuses the first request is taken to be away."""
    from huggingface_hub import HfApi

    def causes(link: BaseException | None) -> Iterator[BaseException]:
        while link:
            yield link
            link = link.__cause__ or link.__context__

    failures = list(causes(error))
    if isinstance(error, MissingFileError):
        try:
            HfApi().dataset_info(dataset, timeout=5)
        except Exception as refusal:  # only its status matters
            failures.append(refusal)
    return any(getattr(getattr(failure, "response", None), "status_code", None) == 429 for failure in failures)
