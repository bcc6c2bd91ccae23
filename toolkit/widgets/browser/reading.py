"""An open row: all that was asked, thought, replied and decided, as plain texts. Nothing is shortened."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from toolkit.core.errors import InputError
from toolkit.core.records import LETTERS, Item, Json, Reply, as_messages
from toolkit.runs import Run
from toolkit.runs.rows import Row, item_of
from toolkit.tasks.prompts import conversation
from toolkit.widgets.browser.cells import label, words
from toolkit.widgets.browser.table import lettered

if TYPE_CHECKING:
    from toolkit.tail import Benchmark

FOUND = {  # by the rule that a grader's log names
    "box": "Taken from the reply's \\boxed{}.",
    "label": "Taken from where the reply states its answer.",
    "prose": "Taken from the reply's text, in which no answer is labelled as final.",
    "last number": "The reply states no final answer, so its last number was taken.",
    "llm": "The rules found no answer, so a model was asked for it.",
    "function": "Judged by your function.",
    "script": "Judged by your script.",
    "empty": "The reply is empty.",
    "hedge": "The reply offers several answers and commits to none.",
    "withdrawn": "The reply takes its answer back.",
    "none": "No answer was found in the reply.",
}
STATUSES = {
    "no_answer": "That counts as wrong.",
    "cut_off": "The reply reached the token limit before it ended, which counts as wrong.",
    "too_long": "The prompt did not fit, so this is left out of the accuracy.",
    "error": "This failed, and is left out of the accuracy.",
}
LOG = {"kind": "read as", "extractor": "the extracting model said", "exit": "exit code"}
NO_WINDOW = "This run was stored without its text. To see the window, pass its benchmark: browse(run, bench=...)."
# These have a place of their own, or are bookkeeping.
PLACED = {"sample", "status", "correct", "score", "gold", "extracted", "reply", "reasoning", "question", "state"}
PLACED |= {"choices", "prompt", "error", "grader_log", "metadata", "evidence", "logprobs", "probabilities", "options"}
PLACED |= {"names", "orders", "logits", "label", "pick", "state_hash", "control", "dataset", "model", "run"}
PLACED |= {"length", "depth", "predicted", "expected", "example", "type", "missing_letters"}


def reading(answer: Row, run: Run | None, bench: "Benchmark | None") -> Json:
    """`asked` and `said` are blocks of text, `options` the rows of a small table, and the rest pairs of texts."""
    row, reply = answer["row"], Reply.from_content(words(answer["row"].get("reply")))
    log, metadata = (row[name] if isinstance(row.get(name), Mapping) else {} for name in ("grader_log", "metadata"))
    said = [_block("Thought", row.get("reasoning") or reply.reasoning), _block("Reply", reply.text)]
    grading = {"gold": lettered(row, "gold"), "grader took": log.get("stated") or lettered(row, "extracted")}
    grading |= {"reason": _reason(row, log, answer["verdict"]), "error": row.get("error")}
    grading |= {"score": answer["score"]} if answer["verdict"] == "scored" else {}
    grading |= {LOG.get(name, name): log[name] for name in log if name not in ("rule", "stated", "score", "reason")}
    return {
        "verdict": answer["verdict"],
        "asked": list(filter(None, _asked(row, run, bench))),
        "said": list(filter(None, said)),
        "options": _options(row),
        "grading": _pairs(grading),
        "metadata": _pairs(metadata),
        "facts": _pairs({name: cell for name, cell in row.items() if name not in PLACED}),
    }


def _block(title: str, text: object, evidence: str = "") -> Json | None:
    """Its `parts` make up the text, and every second one is evidence, whose lines may stand apart."""
    if not (text := words(text)):
        return None
    lines = [evidence] if evidence in text else map(str.strip, evidence.splitlines())
    pattern = "|".join(re.escape(line) for line in lines if line)
    return {"title": title, "parts": re.split(f"({pattern})", text) if pattern else [text]}


def _pairs(cells: Mapping[str, object]) -> list[list[str]]:
    return [[label(name), text] for name, cell in cells.items() if (text := words(cell))]


def _asked(row: Row, run: Run | None, bench: "Benchmark | None") -> list[Json | None]:
    prompt, about = words(row.get("prompt")), run.provenance if run else {}
    if run and run.kind == "tail-test":
        return _window(row, about, bench or getattr(run, "benchmark", None))
    blocks = [_block(title, row.get(name)) for title, name in [("Text", "state"), ("Question", "question")]]
    blocks = [block for block in blocks if block and block["parts"][0].strip() not in prompt]
    if about.get("method") == "generate":  # a row holds only the last turn
        blocks += [_block("System prompt", about.get("system")), _block("Worked examples", _examples(row, about))]
    return [*blocks, _block("Prompt", prompt), _block("Evidence", row.get("evidence"))]


def _examples(row: Row, about: Json) -> str:
    """The earlier turns as they were sent, if the same template gives this row's prompt; else as they were stored."""
    shots = []
    for one in about.get("few_shot") or ():
        more = {name: value for name, value in one.items() if name not in ("question", "choices", "answer")}
        if all(name == "solution" or row["metadata"].get(name) == value for name, value in more.items()):
            shots.append(Item("", one["question"], one["answer"], one["choices"], more))  # of this row's subject
    for kind in ("exact", "number") if shots else ():
        with suppress(InputError):
            *turns, last = as_messages(conversation(item_of(row), about.get("prompt"), kind, None, shots))
            if last["content"] == row["prompt"]:
                return "\n\n".join(f"{turn['role'].capitalize()}: {turn['content']}" for turn in turns)
    return "\n\n".join(f"{shot.question}\n{shot.answer}" for shot in shots)


def _window(row: Row, about: Json, bench: "Benchmark | None") -> list[Json | None]:
    from toolkit.tail.asking import pose

    evidence = words(row.get("evidence")).strip()
    question = _block("Question", row["question"])
    if "imported" in about:
        return [question, _block("Window", "TAIL's result file does not hold it.")]
    if row["control"]:
        document = evidence if row["control"] == "evidence_only" else ""
    elif bench:
        document = bench.window(row["id"], row["length"], row["depth"])
    else:
        return [question, _block("Evidence", evidence), _block("Window", NO_WINDOW)]
    return [question, _block("Prompt", pose(document, item_of(row), about["method"])[0], evidence)]


def _options(row: Row) -> list[list[str]]:
    """Each option's text, the model's number for it, and whether it is the gold one or the given one."""
    if not isinstance(choices := row.get("choices"), Sequence) or isinstance(choices, str):
        return []
    named = "options" in row
    keys = list(choices) if named else list(LETTERS[: len(choices)])
    numbers = [f"{p:.1%}" for p in row.get("probabilities") or ()]
    numbers = numbers or [f"log p {value:.2f}" for value in row.get("logprobs") or ()]
    return [
        [
            words(text) if named else f"{key}. {words(text)}",
            numbers[place] if place < len(numbers) else "",
            ", ".join(word for word, name in [("gold", "gold"), ("given", "extracted")] if row.get(name) == key),
        ]
        for place, (key, text) in enumerate(zip(keys, choices, strict=False))
    ]


def _reason(row: Row, log: Mapping[str, object], verdict: str) -> str:
    """A grader's own reason, or else what its log and the row's status come to."""
    rule = words(log.get("rule"))
    parts = [words(log.get("reason")) or FOUND.get(rule, rule)]
    if row.get("logprobs") or row.get("probabilities"):
        parts.append("The likeliest option was taken.")
    if "kind" in log and not log.get("timed_out") and verdict in ("correct", "wrong"):
        parts.append("It equals the gold answer." if verdict == "correct" else "It is not the gold answer.")
    return " ".join(filter(None, [*parts, STATUSES.get(words(row.get("status")))]))
