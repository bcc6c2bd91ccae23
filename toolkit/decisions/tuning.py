"""`tune`: settle the rows and the settings, run the steps, and keep checkpoints. Knows no torch."""

import math
import random
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.backends import Model, as_backend
from toolkit.backends.adapter_files import MODULES, SCHEMA_VERSION
from toolkit.backends.local import LocalBackend
from toolkit.core.checks import whole_number
from toolkit.core.errors import InputError
from toolkit.core.files import PathLike
from toolkit.core.records import Json, digest
from toolkit.core.stopping import Stopped, check_stop
from toolkit.decisions import checkpoints
from toolkit.decisions.asking import Reader, solver_for
from toolkit.decisions.examples import ExampleSource, load_examples
from toolkit.decisions.tuning_run import Tuning
from toolkit.runs.progress import progress_bar
from toolkit.runs.provenance import as_saved, environment

if TYPE_CHECKING:
    from toolkit.decisions.training import Row

DECAY = 0.3  # the last share of the steps, over which the learning rate falls towards 0
MOST = {"rank": 4096, "epochs": 10_000, "seed": 2**64 - 1}
AT_RISK = 30  # seconds of training that a kill can cost, beside the step under way


@dataclass
class Settings:
    rank: int
    alpha: float
    targets: list[str]
    layers: list[int] | None
    epochs: int
    learning_rate: float
    batch_size: int
    accumulation: int
    warmup_steps: int
    max_sequence: int
    permutations: int
    seed: int

    def __post_init__(self) -> None:
        for name in ("rank", "epochs", "batch_size", "accumulation", "max_sequence"):
            setattr(self, name, whole_number(name, getattr(self, name), 1, MOST.get(name, math.inf)))
        for name in ("warmup_steps", "permutations", "seed"):
            setattr(self, name, whole_number(name, getattr(self, name), 0, MOST.get(name, math.inf)))
        for name in ("alpha", "learning_rate"):
            if not (isinstance(value := getattr(self, name), Real) and 0 < float(value) < math.inf):
                raise InputError(f"{name} must be a number above 0, not {value!r}")
            setattr(self, name, float(value))

    def rate(self, step: int, steps: int) -> float:
        """The learning rate of a step, counted from 1."""
        return self.learning_rate * min(1, step / (self.warmup_steps or 1), (steps + 1 - step) / (DECAY * steps))


def tune(
    model: Model,
    examples: ExampleSource,
    *,
    output: PathLike,
    rank: int = 8,
    alpha: float = 16,
    targets: str | Sequence[str] = ("query", "value"),
    layers: str | Iterable[int] | None = None,
    epochs: int = 3,
    learning_rate: float = 1e-3,
    batch_size: int = 8,
    accumulation: int = 1,
    warmup_steps: int = 0,
    max_sequence: int = 2048,
    permutations: int = 0,
    seed: int = 42,
    checkpoint_every: int | None = None,
    resume: bool | PathLike = False,
    progress: bool | None = True,
    readout: str = "letters",
    shots: "ExampleSource | None" = None,
) -> Tuning:
    """Train a LoRA adapter to give the right letter, or the right name.

    Args:
        model: A local model. It is left as it is: load the result with `adapter=output`.
        examples: Anything that `load_examples` takes.
        output: A folder for a PEFT adapter, or a name that ends in .safetensors for ster's layout as well.
        rank, alpha: LoRA's. The update is scaled by alpha / rank.
        targets: Among query, key, value, output, gate, up and down.
        layers: Their numbers, or a text with half-open ranges such as "0,8..16". By default all.
        epochs, learning_rate, warmup_steps: AdamW's schedule. The rate falls over the last 30% of the steps.
        batch_size, accumulation: Rows in a batch, and batches in a step. A row is one question in one order.
        max_sequence: Rows of more tokens are skipped.
        permutations: Cyclic orders of each question's options; 0 means all.
        seed: For the adapter's first weights and the order of the examples.
        checkpoint_every: Steps between the checkpoints that are kept.
        resume: True continues from this run's last checkpoint, if any; a path, from that checkpoint or adapter.
        progress: Whether to show a bar.
        readout, shots: As in `benchmark`. Read the adapter as it was tuned.

    Returns:
        The run, with a row for each step and the adapter's `path`.

    Example:
        >>> tuning = tk.decisions.tune(model, "demo", output="adapter", epochs=1)
    """
    sizes = epochs, learning_rate, batch_size, accumulation, warmup_steps, max_sequence, permutations, seed
    settings = Settings(rank, alpha, _targets(targets), _layers(layers), *sizes)
    every = checkpoint_every is not None and whole_number("checkpoint_every", checkpoint_every, 1)
    loaded, store = load_examples(examples), checkpoints.Store(output)
    solver = solver_for(readout, shots, settings.permutations)
    solver.check(loaded)
    model, settings.permutations = as_backend(model), solver.permutations
    if not isinstance(model, LocalBackend):
        raise InputError(f"tuning needs the weights, so {model.name} must be a local model, on transformers")
    about = Reader.of(model, solver).about

    from toolkit.decisions.training_rows import training_rows

    groups, skipped = training_rows(model, solver, loaded, settings.max_sequence, settings.seed)
    data = loaded.provenance()
    key = digest(about, asdict(settings), data["sha256"])
    start = store.find(resume, key, about["model"], model)
    own = model.module
    if about["adapter"]:
        raise InputError(f"{model.name} has an adapter: tune the base model, with resume= to start from that adapter")

    from toolkit.decisions.training import Trainer

    trainer = Trainer(own, settings.targets, settings.layers, settings.rank, settings.alpha, settings.seed)
    log = start.restore(trainer, key, settings.alpha) if start else []
    saved: list[str] = []
    plan, started = _plan(groups, settings), time.perf_counter()
    slots = [slot.split(".") for slot in trainer.slots]
    shape = {
        "rank": settings.rank,
        "alpha": settings.alpha,
        "targets": list(dict.fromkeys(target for _, _, target in slots)),
        "layers": sorted({int(layer) for _, layer, _ in slots}),
    }

    def sidecar() -> Json:
        last = [entry for entry in log if entry["epoch"] == log[-1]["epoch"]]
        report = {
            "examples": len(loaded),
            "questions": sum(len(example.labels) for example in loaded),
            "rows": sum(map(len, groups)) + skipped,
            "trained_rows": sum(map(len, groups)),
            "skipped_long": skipped,
            "epochs": settings.epochs,
            "steps": len(log),
            "trainable_tensors": len(trainer.weights),
            "trainable_parameters": sum(tensor.numel() for tensor in trainer.weights.values()),
            "first_loss": log[0]["loss"],
            "final_loss": log[-1]["loss"],
            "mean_final_epoch_loss": sum(e["loss"] * e["rows"] for e in last) / sum(e["rows"] for e in last),
            **shape,
            "learning_rate": settings.learning_rate,
            "accumulation": settings.accumulation,
            "batch": settings.batch_size,
            "permutations": settings.permutations,
            "resumed_from": start and str(start.given),
            "checkpoints": list(saved),
            "chat_template": about["chat_template"],
            "precision": about["precision"],
            **solver.describe(),
        }
        identity = {"model": about["model"], "model_revision": about["revision"], **shape}
        width = own.config.get_text_config().hidden_size
        ours = {"weights": about["marks"]["weights"], "transposed": trainer.transposed, **solver.describe()}
        seen = sorted({*loaded.hashes(), *solver.hashes(), *(start.seen if start else [])})
        head = {"schema_version": SCHEMA_VERSION if "readout" in about else 1, "product": "evalbook", "kind": "adapter"}
        return head | identity | {"hidden_size": width, "train": report} | ours | {"seen": seen}

    def result(path: str, **more: object) -> Tuning:
        provenance: Json = {"about": about, "model": model.provenance(), "data": data, "settings": asdict(settings)}
        provenance |= {"path": path, "report": sidecar()["train"], "seconds": time.perf_counter() - started}
        return Tuning(pd.DataFrame(log), as_saved(provenance | environment() | more))

    done = len(log), trainer.state()  # an interrupt can fall inside an update, so the last whole one is kept
    stored = time.monotonic()
    try:
        with progress_bar(len(plan), "tuning", "step", progress, done=len(log)) as bar:
            for epoch, batches in plan[len(log) :]:
                step = len(log) + 1
                rate = settings.rate(step, len(plan))
                loss, rows = trainer.step(batches, rate), sum(map(len, batches))
                log.append({"step": step, "epoch": epoch, "rows": rows, "loss": loss, "learning_rate": rate})
                done = step, trainer.state()
                bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                bar.update()
                if every and step % every == 0:
                    saved.append(store.checkpoint(*done[1], sidecar(), key, log))
                elif time.monotonic() - stored >= AT_RISK:
                    store.checkpoint(*done[1], sidecar(), key, log, passing=True)
                    stored = time.monotonic()
                if step < len(plan):
                    check_stop()
    except KeyboardInterrupt:
        del log[done[0] :]
        if not log:
            raise Stopped from None
        path = store.checkpoint(*done[1], sidecar(), key, log)
        raise Stopped(result(path, partial={"done": len(log), "planned": len(plan)})) from None
    return result(store.finish(done[1][0], sidecar(), trainer.slots))


def _plan(groups: list[list["Row"]], settings: Settings) -> list[tuple[int, list[list["Row"]]]]:
    """Each step's epoch and batches. An example's rows stay together, so that a batch runs its state once."""
    shuffler, size, span = random.Random(settings.seed), settings.batch_size, settings.accumulation
    plan = []
    for epoch in range(1, settings.epochs + 1):
        rows = [row for group in shuffler.sample(groups, len(groups)) for row in group]
        batches = [rows[start : start + size] for start in range(0, len(rows), size)]
        plan += [(epoch, batches[start : start + span]) for start in range(0, len(batches), span)]
    return plan


def _targets(given: str | Sequence[str]) -> list[str]:
    known = {name: name for name in MODULES} | {module.partition(".")[2]: name for name, module in MODULES.items()}
    names = [str(name).strip().lower() for name in (given.split(",") if isinstance(given, str) else given)]
    if not names or set(names) - set(known):
        raise InputError(f"targets must be among {', '.join(MODULES)} (or q_proj and so on), not {given!r}")
    return [target for target in MODULES if target in map(known.get, names)]


def _layers(given: str | Iterable[int] | None) -> list[int] | None:
    if given is None or (isinstance(given, str) and given.strip().lower() == "all"):
        return None
    layers: set[int] = set()
    for part in given.split(",") if isinstance(given, str) else given:
        span = re.fullmatch(r"(\d{1,4})(?:\.\.(\d{1,4}))?", str(part).strip())
        if not span or not (listed := range(int(span[1]), int(span[2] or int(span[1]) + 1))):
            raise InputError(f'layers must be "all", or numbers and half-open ranges such as "0,8..16", not {given!r}')
        layers.update(listed)
    if not layers:
        raise InputError("layers must name at least one layer")
    return sorted(layers)
