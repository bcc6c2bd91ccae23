"""`tk.tail.test`: ask every question in every cell, and under the two controls."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pandas as pd

from toolkit.backends import Model, as_backend
from toolkit.core.checks import whole_number, whole_numbers
from toolkit.core.errors import InputError
from toolkit.core.files import PathLike
from toolkit.core.records import FAILURES, Item, Json, Sampling, digest
from toolkit.graders import GraderSpec, make_grader
from toolkit.runs.provenance import as_found
from toolkit.runs.rows import Case, Row, failed, records
from toolkit.runs.runner import Job, run
from toolkit.tail.asking import METHODS, capped, pose, solver_for
from toolkit.tail.benchmark import MISSING, Benchmark
from toolkit.tail.result import CONTROLS, TailRun, result_tables
from toolkit.tasks.solvers import Letters

SAMPLES, TEMPERATURE = 5, 0.8
MAX_TOKENS = 32  # enough for a letter in a sentence; also the least room for a reply that counts as fitting


def test(
    model: Model,
    bench: Benchmark | PathLike | Sequence[Json],
    *,
    samples: int | None = None,
    temperature: float | None = None,
    method: str = "generate",
    lengths: Iterable[int] | int | None = None,
    depths: Iterable[int] | int | None = None,
    max_tokens: int | None = None,
    grader: GraderSpec = None,
    seed: int = 1234,
    progress: bool | None = True,
) -> TailRun:
    """Ask a benchmark's questions in every cell, and under the two controls.

    Args:
        model: A backend, or anything that `tk.backend` takes.
        bench: A benchmark, a saved one, or TAIL's QA file or its records.
        samples, temperature: Replies to each window; by default 5 at 0.8.
        method: "generate", "greedy" (one reply at temperature 0), "likelihood" (the options' texts are scored) or
            "letters" (they are listed, and their letters scored).
        lengths, depths: The cells to test; by default all that were built.
        max_tokens: Caps a reply: 32 for a local model unless given. -1 leaves it to the backend.
        grader: A model to read the replies in which the rules find no answer, or any grader of `tk.evaluate`.
        seed: Of a local model's draws.
        progress: Whether to show a bar.

    Returns:
        A TailRun.

    Example:
        >>> tk.tail.test("HuggingFaceTB/SmolLM2-135M-Instruct", bench, method="likelihood").plot()
    """
    from toolkit.saved import open_benchmark

    if method not in (*METHODS, "greedy"):
        raise InputError(f"method must be one of greedy, {', '.join(METHODS)}, not {method!r}")
    if method != "generate" and temperature:
        raise InputError(f'method "{method}" does not sample, so it takes no temperature')
    chosen = Sampling(max_tokens, 0 if method != "generate" else TEMPERATURE if temperature is None else temperature)
    samples = whole_number("samples", (SAMPLES if chosen.temperature else 1) if samples is None else samples, 1, 1000)
    samples, method = samples if method == "generate" else 1, "generate" if method == "greedy" else method
    seed = whole_number("seed", seed, 0)
    bench = open_benchmark(bench)
    selected = bench.select(
        None if lengths is None else whole_numbers("lengths", lengths, 1),
        None if depths is None else whole_numbers("depths", depths, 0, 100),
    )
    questions = bench.rows[bench.rows["id"].isin(selected["id"])].reset_index(drop=True)
    items = {id: bench.item(id) for id in questions["id"]}
    judge = make_grader(grader, items.values())

    model = as_backend(model)
    if method != "generate" and "score" not in model.verbs:
        raise InputError(f'{model.name} cannot score options, which method "{method}" needs; generate instead')
    sampling = capped(model, chosen.temperature, max_tokens, MAX_TOKENS)
    provenance: Json = {
        "model": model.provenance(),
        "benchmark": bench.described | {"sha256": bench.sha256},
        "method": method,
        "samples": samples,
        "sampling": sampling.given() if method == "generate" else {},
        "grader": dict(judge.description) if method == "generate" else None,
        "seed": seed,
    }
    if isinstance(solver := solver_for(method, sampling, seed), Letters):
        solver = solver.ready(model, sampling, seed)
        provenance["in_chat"] = solver.in_chat
    limit = model.context_limit
    room = min(sampling.max_tokens or MAX_TOKENS, MAX_TOKENS) if method == "generate" else 0
    places = [{"id": id, "control": control} for id in items for control in CONTROLS] + records(selected)

    cases = (case for place in places for case in _cases(bench, items[place["id"]], place, method, samples))
    job = Job("windows", model, solver, cases, judge, lambda row: _if_room(row, room, limit))

    def result(ending: Json) -> TailRun:
        grid, tables = result_tables(_flag_truncated(job.rows), questions)
        text = {"text": bench.tables["text"], "windows": selected.reset_index(drop=True)}
        return TailRun(grid, as_found(provenance, model) | ending, tables | text)

    return run([job], result, planned=len(places) * samples, progress=progress)


test.__test__ = False  # type: ignore[attr-defined]  # pytest would collect it from a module that imports it


def _cases(bench: Benchmark, item: Item, place: Row, method: str, samples: int) -> Iterator[Case]:
    """The samples of one window or control. Their rows say where it is, and hold no copy of it."""
    if "control" in place:
        document = bench.question(item.id)["evidence"].strip() if place["control"] == "evidence_only" else ""
    else:
        document = "".join(bench.paragraphs(place))
    prompt, options = pose(document, item, method)
    drawn = replace(item, id=digest(*map(place.get, ("id", "length", "depth", "control"))))  # its own seed
    known = place | {"prompt": None, "tokens": None, "window_tokens": place.get("tokens")}
    if place.get("placement") == MISSING:
        known |= failed("error", "the evidence is not in this window")
    return (Case(drawn, prompt, sample, options, known) for sample in range(samples))


def _if_room(row: Row, room: int, limit: int | None) -> Row:
    """A prompt that leaves no room to answer did not fit, whatever came back."""
    if row["status"] in FAILURES or not (limit and row["prompt_tokens"]) or row["prompt_tokens"] + room <= limit:
        return row
    cause = f"{row['prompt_tokens']} tokens and {room} for a reply do not fit the context of {limit}"
    return row | failed("too_long", cause)


def _flag_truncated(rows: list[Row]) -> list[Row]:
    """Flag the prompts that a server shortened in silence, by less than the backend can tell from one alone.

    The shortest windows show how many of the server's tokens one of the benchmark's is worth.
    """
    served = [row for row in rows if row["server"] and row["prompt_tokens"] and row["status"] not in FAILURES]
    bare = {row["id"]: row["prompt_tokens"] for row in served if row.get("control") == "no_document"}
    served = [row for row in served if "length" in row and row["id"] in bare]
    if not served:
        return rows
    sent = pd.Series([row["window_tokens"] or row["length"] for row in served])
    read = pd.Series([row["prompt_tokens"] - bare[row["id"]] for row in served])
    lengths = pd.Series([row["length"] for row in served])
    expected = sent * (read / sent)[lengths == lengths.min()].median()
    for row, found, wanted in zip(served, read, expected, strict=True):
        if found < min(0.7 * wanted, wanted - 200):
            cause = f"the server truncated the prompt: it read {found} of about {wanted:.0f} tokens of the window"
            row |= failed("too_long", cause)
    return rows
