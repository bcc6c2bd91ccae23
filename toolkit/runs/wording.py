"""Numbers, statuses and provenance in the words of a paper. Says only what was recorded."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.core.notes import Note, restored
from toolkit.core.records import FAILURES, LETTERS, Json
from toolkit.metrics.metric import MetricSpec
from toolkit.runs.rows import in_thought, records, status_counts

if TYPE_CHECKING:
    from toolkit.paper.tables import Cell

SIMULATOR = "evalbook-simulator"  # the owner that `evalbook simulate` gives for its model
LOW_MASS = 0.1  # of the next token's probability; options that hold less say little
GRADERS = {
    "rules": "rules for {kind} answers",
    "llm": "rules for {kind} answers, with {model} extracting the answer where they found none",
    "script": "the script {script}",
    "function": "the function {function}",
    "refusal": "the refusal detector {detector}",
    "lm-eval": "lm-eval's {metric}",
    "ifeval": "strict checks of each instruction",
    "tests": "running each function's tests",
}
TESTS = {  # by the name that a paired test gives itself
    "McNemar": "a 95% Bonett-Price interval, with a two-sided p from an exact McNemar test",
    "sign-flip": "a 95% adjusted normal interval, with a two-sided p from a sign-flip test by question",
    "permutation": "a 95% bootstrap interval widened for bias, with a p from a permutation test",
    "sequential": "a 95% confidence sequence, with an anytime-valid two-sided p from a mixture betting test",
    "jackknife": "a 95% jackknife t interval, with a two-sided p from a permutation test",
    "log t": "a 95% t interval on the log scale, in nats a token over the whole vocabulary",
}
PRECISIONS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
SETTINGS = {"temperature": "temperature", "top_k": "top-k", "top_p": "top-p", "min_p": "min-p"}


def listed(parts: Iterable[object]) -> str:
    """`a, b and c`"""
    texts = [str(part) for part in parts]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def percent(value: float, low: float, high: float) -> str:
    """`80.0% [62.7%, 90.5%]`"""
    return with_interval(value, low, high, ".1%")


def with_interval(value: float, low: float, high: float, form: str) -> str:
    if math.isnan(value):
        return "not measured"
    return f"{value:{form}}" + ("" if math.isnan(low) else f" [{low:{form}}, {high:{form}}]")


def in_figures(line: Json) -> str:
    """A line of a summary: its value and interval, as percentages if it is a rate."""
    return with_interval(line["value"], line["ci_low"], line["ci_high"], ".1%" if line["is_rate"] else ".3g")


def as_cell(line: Json) -> "Cell":
    """The same for a table, with the line's `marks`, and in bold if it is among the `best`."""
    from toolkit.paper.tables import Cell

    marks = tuple(filter(None, line["marks"].split("; ")))
    if math.isnan(line["value"]):
        return Cell("–", marks=marks) if marks else Cell("not measured")
    value, _, interval = in_figures(line).partition(" ")
    return Cell(value, interval, marks, bool(line.get("best")))


def failure_marks(rows: pd.DataFrame) -> list[str]:
    """What a table says beside a value that leaves some rows out."""
    counts, words = status_counts(rows), {"error": "failed", "too_long": "failed as too long"}
    return [f"{counts[status]:,} {words[status]}" for status in words if counts[status]]


def override_marks(rows: pd.DataFrame) -> list[str]:
    """What a table says beside a value in which some verdicts are not the grader's."""
    count = int(rows["overridden"].eq(True).sum()) if "label_log" in rows else 0
    return [f"{count:,} overridden"] * bool(count)


def marked(n: int, marks: Sequence[str]) -> str:
    """A summary's `marks`. A value that has any also says how many answers it rests on."""
    return "; ".join([f"n = {n:,}"] * bool(marks and n) + [*marks])


def average_words(group: str, shares: bool) -> str:
    method = "an adjusted Wald interval (Price and Bonett)" if shares else f"an interval recovered from each {group}'s"
    return f"The macro average weighs each {group} the same, and has {method}, at 95%."


def data_notes(data: Json) -> list[Note]:
    """Those that belong in a paper: where the data is not the published set."""
    return [note for note in restored(data.get("notes", [])) if note.code in ("partial_dataset", "rows_left_out")]


def no_value_note(metric: MetricSpec, lacking: int, answers: int) -> Note:
    needs = " and ".join(metric.columns.values())
    text = f"{metric.name} leaves out {lacking} of {answers} answers, which have no number for {needs}."
    return Note("no_value", text)


def status_notes(rows: pd.DataFrame, measure: str) -> list[Note]:
    """What counted as wrong without being graded, what was left out of the `measure`, and what was not computed."""
    counts, notes = status_counts(rows), []
    if cached := int(rows["cached"].sum()):
        notes.append(Note("cached", f"{cached} of {len(rows)} results came from the cache."))
    if count := counts["cut_off"]:
        thinking = sum(map(in_thought, records(rows[rows["status"] == "cut_off"])))
        advice = ["raise max_tokens"] * (thinking < count)
        advice += [f"{thinking} in mid-thought, so raise thinking_tokens or pass thinking=False"] * bool(thinking)
        notes.append(
            Note("cut_off", f"Cut off by the token limit, and counted as wrong: {count}; {'; '.join(advice)}.")
        )
    if count := counts["no_answer"]:
        notes.append(Note("no_answer", f"Gave no answer, and counted as wrong: {count}."))
    if count := int((rows["status"].eq("ok") & rows["score"].isna()).sum()):
        notes.append(Note("not_graded", f"Not graded for lack of a gold answer, and left out of {measure}: {count}."))
    if counts["cut_off"] + counts["no_answer"] and (rows["score"] < 0).any():
        text = (
            "Those score 0, which is above some answers' scores, so silence raises the mean; shift the grader's scale."
        )
        notes.append(Note("zero_above_scores", text))
    if twice := rows.loc[[*map(_key_twice, rows["choices"], rows["gold"])], "id"].unique().tolist():
        text = f"Another option has the keyed one's text, and counts as right: {len(twice)} (item {twice[0]})."
        notes.append(Note("key_twice", text))
    notes += cut_notes(rows)
    return notes + mass_notes(rows.get("option_mass", pd.Series()).dropna().tolist()) + failure_notes(rows, measure)


def cut_notes(rows: pd.DataFrame) -> list[Note]:
    if "cut_tokens" not in rows or not len(cut := rows[rows["cut_tokens"] > 0]):
        return []
    text = (
        f"Prompts that were too long for the context were truncated from the left, as lm-eval cuts them: {len(cut)} of "
        f"{len(rows)}, by up to {counted(int(cut['cut_tokens'].max()), 'token')} (item {cut['id'].iloc[0]})."
    )
    return [Note("prompt_cut", text)]


def _key_twice(choices: Sequence[str], gold: str) -> bool:
    return bool(choices) and list(choices).count(dict(zip(LETTERS, choices, strict=False)).get(gold, "\0")) > 1


def mass_notes(masses: Sequence[float]) -> list[Note]:
    if not (low := [mass for mass in masses if mass < LOW_MASS]):
        return []
    text = (
        f"In {len(low)} of {len(masses)} questions the options' letters hold under {LOW_MASS:.0%} of the next token's "
        f"probability (median {median(low):.2g}). The model would write something else, so these mean little."
    )
    return [Note("low_option_mass", text)]


def failure_notes(rows: pd.DataFrame, measure: str) -> list[Note]:
    notes = []
    for status, words in zip(FAILURES, ["Too long for the model's context", "Failed"], strict=True):
        if len(failed := rows.loc[rows["status"] == status, ["id", "error"]]):
            id, cause = failed.iloc[0]
            notes.append(Note(status, f"{words}, and left out of {measure}: {len(failed)} (item {id}: {cause})."))
    return notes


def is_simulated(model: Json) -> bool:
    return any(served.get("owned_by") == SIMULATOR for served in model.get("models", []))


def model_label(model: Json) -> str:
    return model["name"] + " (simulated)" * is_simulated(model)


def model_words(model: Json) -> str:
    details = ["simulated" * is_simulated(model), _version(model)]
    if adapter := model.get("adapter"):
        details.append(f"adapter {_version(adapter)}" if isinstance(adapter, dict) else f"adapter {adapter}")
    if precision := model.get("precision"):
        details.append(PRECISIONS.get(precision) or precision)
    if model.get("backend") == "server":
        details.append("through an OpenAI-compatible server")
    elif model.get("backend"):
        details.append(f"run with {model['backend']}" + (f" on {model['device']}" if model.get("device") else ""))
    if model.get("chat_template") == "off":
        details.append("no chat template")
    details += _chat_words(model)
    return model["name"] + (f" ({', '.join(filter(None, details))})" if any(details) else "")


def _chat_words(model: Json) -> Iterator[str]:
    if (thinking := model.get("thinking")) is not None:
        yield f"thinking {'on' if thinking else 'off'}"
    budget = model.get("thinking_tokens") or (model.get("thinks") and model.get("thinking_budget"))
    if budget and thinking is not False:
        yield f"up to {budget:,} tokens of thought"
    for name, words in [("template_options", "template options"), ("extra_body", "extra request fields")]:
        if model.get(name):
            yield f"{words} {json.dumps(model[name], ensure_ascii=False)}"
    if model.get("template_date"):
        yield f"told that the date is {model['template_date']}"


def data_words(data: Json) -> str:
    source = data.get("source", {})
    details = [f"{source['split']} split" if source.get("split") else "", _version(source)]
    if "lm_eval" in source:
        details += [
            f"version {source['version']}" * (source["version"] not in (None, "N/A")),
            f"lm-eval {source['lm_eval']}",
        ]
    details.append(f"content hash {data['sha256'][:12]}" if data.get("sha256") else "")
    return data["name"] + (f" ({', '.join(filter(None, details))})" if any(details) else "")


def answering_words(about: Json, *, ranked_by: str = "summed log-probability") -> str:
    """How an answer was got and judged, from a provenance's `method`, `sampling` and `grader`."""
    if "replies" in about:
        file = about["replies"].get("sha256")
        origin = "The replies were produced elsewhere" + (
            f", and read from a file with SHA-256 {file[:12]}" if file else ""
        )
        return f"{origin}. They were {_grading_words(about['grader']) if about['grader'] else 'not graded'}."
    if about["method"] == "perplexity":
        return (
            f"Each token was scored once, in windows of up to {about['window']:,} tokens that start each text afresh."
        )
    if about["method"] == "lm-eval":
        chat = "with the model's" if about["lm_eval"]["apply_chat_template"] else "with no"
        sampled = f" {_sampling_words(about['sampling'])}" if "temperature" in about["sampling"] else ""
        return f"lm-eval wrote the prompts, {chat} chat template, and computed the metrics.{sampled}"
    if about["method"] != "generate":
        scored = "letter" if about["method"] == "letters" else "text"
        where = ", through the chat template and with no thought" * bool(about.get("in_chat"))
        return f"The model's answer was the option whose {scored} had the highest {ranked_by}{where}."
    return f"{_sampling_words(about['sampling'])} They were {_grading_words(about['grader'])}."


def _grading_words(grader: Json) -> str:
    return f"graded by {GRADERS.get(grader['type'], 'the {type} grader').format_map(defaultdict(str, grader))}"


def _sampling_words(sampling: Json) -> str:
    settings = [f"{words} {sampling[name]:g}" for name, words in SETTINGS.items() if name in sampling]
    how = f"with {listed(settings)}" if settings else "with the server's default sampling"
    cap = f", up to {sampling['max_tokens']:,} tokens" if "max_tokens" in sampling else ""
    return f"Replies were generated {'greedily' if sampling.get('temperature') == 0 else how}{cap}."


def exclusion_words(rows: pd.DataFrame) -> str:
    """What counted as wrong without being graded, and what did not count."""
    counts = status_counts(rows)
    wrong = [
        f"{counts[s]:,} {w}"
        for s, w in [("cut_off", "cut off by the token limit"), ("no_answer", "with no answer")]
        if counts[s]
    ]
    out = [
        f"{counts[s]:,} {w}"
        for s, w in [("too_long", "too long for the context"), ("error", "that failed")]
        if counts[s]
    ]
    if ungraded := int((rows["status"].eq("ok") & rows["score"].isna()).sum()):
        out.append(f"{ungraded:,} with no gold answer")
    counted_wrong = f"Of {counted(len(rows), 'case')}, {listed(wrong)} counted as wrong. " if wrong else ""
    return counted_wrong + (f"We excluded {listed(out)}." if out else "No case was excluded.")


def _version(source: Json) -> str:
    kind = next((kind for kind in ("revision", "fingerprint") if source.get(kind)), None)
    return f"{kind} {source[kind][:12]}" if kind else ""
