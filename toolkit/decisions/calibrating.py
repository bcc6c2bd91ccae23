"""`calibrate` and its result: the temperature that makes probabilities honest, and what may then be acted on."""

import math
import warnings
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from toolkit.backends import Model
from toolkit.core.checks import whole_number
from toolkit.core.errors import InputError
from toolkit.core.notes import Note, noting
from toolkit.core.records import Json
from toolkit.decisions import metrics
from toolkit.decisions.asking import Progress, Reader, ask, solver_for
from toolkit.decisions.examples import ExampleSource, load_examples
from toolkit.decisions.labelled_run import LabelledRun
from toolkit.decisions.questions import state_hash
from toolkit.decisions.scaling import IN_MEMORY, Guarantee, Scaling
from toolkit.decisions.unlabelled import TextSource, load_texts, prior
from toolkit.metrics.calibration import check_bins, fit_bias, fit_temperature
from toolkit.metrics.clustered import Clustered
from toolkit.metrics.guarantees import check_share, conformal_cutoff, risk_threshold
from toolkit.runs.provenance import with_notes
from toolkit.runs.rows import answered, records
from toolkit.runs.storage import Tables

STAGES = ("before", "after")
FITTED = Note("fitted_on_these", "The fit has seen these examples. Benchmark on others to see what it bought.")


class Calibration(LabelledRun):
    """Pass it, or the file that `.save` writes, as `calibration=`. Rows that are `reserved` were kept from the fit."""

    kind = "decisions-calibration"

    @property
    def temperature(self) -> float:
        return self.provenance["scaling"]["temperature"]

    @property
    def document(self) -> Json:
        from toolkit.compat import ster

        return ster.calibration_document(self, *self._curves().values())

    @cached_property
    def summary(self) -> pd.DataFrame:  # type: ignore[override]
        """Each metric before and after, with its 95% interval, on the examples that were given."""
        return pd.DataFrame(
            {"model": self.model, "stage": stage, **metrics.line(metric, rows)}
            for stage, rows in zip(STAGES, self._curves().values(), strict=True)
            for metric in self._metrics
        )

    @property
    def headline(self) -> str:
        before, after = map(metrics.NLL.value, self._curves().values())
        return f"{self.model}{self._reading}: temperature {self._scaling.words}; NLL {before:.3f} to {after:.3f}"

    @property
    def notes(self) -> list[Note]:
        notes = super().notes
        if promise := self.provenance["guarantee"]:
            if promise["threshold"] is not None:
                text = (
                    "Acting on top probabilities from {threshold:.3g} covers {coverage:.0%} of {examples} reserved "
                    "examples; with {level:.0%} confidence its error rate is at most {bound:.1%}."
                )
                notes.append(Note("threshold", text.format(**promise)))
            text = (
                f"The options with a probability from {promise['set_cutoff']:.3g} hold the label at least "
                f"{1 - promise['error_rate']:.0%} of the time."
            )
            notes.append(Note("conformal_sets", text))
        return [*notes, FITTED]

    def display_table(self) -> pd.DataFrame:
        cells = self.summary.apply(metrics.in_figures, axis=1)
        words = [metric.description for metric in self._metrics]
        return pd.DataFrame({"metric": words} | {at: cells[self.summary["stage"] == at].tolist() for at in STAGES})

    @property
    def _metrics(self) -> list[Clustered]:
        return metrics.main(self._bins) + [metrics.OPTION_MASS] * bool(self.rows["option_mass"].count())

    def _curves(self) -> dict[str, pd.DataFrame]:
        return {"raw": Scaling().rescaled(self._answered), "calibrated": self._answered}


def calibrate(
    model: Model,
    examples: ExampleSource,
    *,
    ece_bins: int = 10,
    permutations: int = 0,
    per_type: bool = False,
    bias: bool = False,
    error_rate: float | None = None,
    reserve: float = 0.5,
    level: float = 0.95,
    seed: int = 1234,
    control: bool = True,
    progress: Progress = True,
    readout: str = "letters",
    shots: "ExampleSource | None" = None,
    unlabelled: TextSource = None,
) -> Calibration:
    """Fit the temperature that gives the labels the lowest negative log-likelihood, as `tk.metrics.fit_temperature`.

    With names, the model's prior over them is first taken from these texts, if that lowers the loss.

    Args:
        model, examples, ece_bins, permutations, control, progress, readout, shots: As in `benchmark`.
        unlabelled: As in `benchmark`. The prior is then always corrected, over those texts and the examples' own.
        per_type: Fit a temperature for each type of question.
        bias: Fit a bias for each option as well, shrunk as far as the examples leave it in doubt.
        error_rate: Also find a threshold that meets this rate, and conformal sets that miss the label no more often.
        reserve: The share of the examples that is kept from the fit for those.
        level: The confidence with which the threshold meets the rate.
        seed: Decides which examples are reserved.

    Returns:
        A Calibration, which `decide` and `benchmark` take as `calibration=`.

    Example:
        >>> tk.decisions.calibrate(model, "demo", readout="names").save("calibration.json")
    """
    bins, seed = check_bins(ece_bins), whole_number("seed", seed, 0)
    solver = solver_for(readout, shots, permutations)
    rate = None if error_rate is None else check_share("error_rate", error_rate)
    reserve, level, loaded = check_share("reserve", reserve), check_share("level", level), load_examples(examples)
    states = list(dict.fromkeys(loaded.hashes()))
    if rate and len(states) < 2:
        raise InputError("error_rate needs at least two labelled examples: some to fit, and others to reserve")
    size = min(max(math.floor(len(states) * reserve + 0.5), 1), len(states) - 1) if rate else 0
    reserved = np.random.default_rng(seed).permutation(states)[:size].tolist()
    texts = [text for text in load_texts(unlabelled, loaded.text_columns) if state_hash(text) not in states]
    solver.check(loaded)
    reader = Reader.of(model, solver)
    others = reader.unlabelled(loaded, texts, progress)

    def result(rows: pd.DataFrame, provenance: Json, tables: Tables) -> Calibration | None:
        rows = rows.assign(reserved=rows["state_hash"].isin(reserved))
        if (free := answered(rows[~rows["reserved"]])).empty and "partial" in provenance:
            return None
        with noting("fit_limit") as cautions:
            leaning = prior([*records(free), *others]) if unlabelled is not None else {}
            if readout == "names" and not leaning:
                # An option that one example has to itself would halve its own score, and no new example's.
                leaning = min({}, prior(records(free), least=2), key=lambda fields: _loss(_corrected(free, fields)))
            fit = _fit(_corrected(free, leaning), per_type, bias)
            scaling = Scaling(**reader.about, path=IN_MEMORY, seen=sorted(states), **leaning, **fit)
            rows = scaling.rescaled(rows)
            promise = _guarantee(answered(rows[rows["reserved"]]), rate, level, seed) if rate else None
        scaling = scaling.model_copy(update={"guarantee": promise and Guarantee.model_validate(promise)})
        provenance |= {"ece_bins": bins, "seed": seed, "scaling": scaling.model_dump(), "guarantee": promise}
        notes = (Note(caution.code, f"{caution[0].upper()}{caution[1:]}.") for caution in cautions)
        tables = {name: scaling.rescaled(table) for name, table in tables.items()}
        return Calibration(rows, with_notes(provenance, *notes), tables)

    run = ask(reader, loaded, Scaling(), result, timed=False, control=control, progress=progress)
    return cast(Calibration, run)


def _corrected(rows: pd.DataFrame, leaning: Json) -> pd.DataFrame:
    return rows.assign(logits=[*map(Scaling(**leaning).corrected, records(rows))])


def _loss(rows: pd.DataFrame) -> float:
    """At the best temperature. Where one label is far the commonest, its lead is no prior of the model's."""
    with warnings.catch_warnings(action="ignore"):
        temperature = fit_temperature(rows["logits"], rows["label"])
    return metrics.NLL.value(Scaling(temperature=temperature).rescaled(rows))


def _fit(rows: pd.DataFrame, per_type: bool, bias: bool) -> Json:
    """The one temperature, which ster can use too, and what replaces it here."""
    one = {"temperature": fit_temperature(rows["logits"], rows["label"])}
    if not bias:
        groups = rows.groupby("type") if per_type else []
        return one | {"temperatures": {kind: fit_temperature(own["logits"], own["label"]) for kind, own in groups}}
    kinds, group = np.unique(rows["type"].to_numpy(str), return_inverse=True)
    slots: dict[tuple[str, str], int] = {}
    options = [
        [slots.setdefault((row.question_id, name), len(slots)) for name in row.names] for row in rows.itertuples()
    ]
    temperatures, offsets = fit_bias(rows["logits"], rows["label"], options, group * per_type)
    nested: dict[str, dict[str, float]] = {}
    for (key, name), slot in slots.items():
        nested.setdefault(key, {})[name] = float(offsets[slot])
    by_type = {str(kind): float(temperatures[at * per_type]) for at, kind in enumerate(kinds)}
    return one | {"temperatures": by_type, "bias": nested}


def _guarantee(reserved: pd.DataFrame, error_rate: float, level: float, seed: int) -> Json:
    """From one question of each distinct state, at random: a guarantee needs outcomes that are independent."""
    held = reserved.iloc[np.random.default_rng(seed).permutation(len(reserved))].drop_duplicates("state_hash")
    found = risk_threshold(held["top"], held["correct"], error_rate, level=level)
    if found.threshold is None:
        least = math.ceil(math.log(1 - level) / math.log(1 - error_rate))
        text = (
            f"no threshold is shown to keep errors to {error_rate:.3g} on {len(held)} reserved examples, so no "
            f"answer is accepted; even without a mistake that takes {least} examples"
        )
        warnings.warn(Note("no_threshold", text), stacklevel=7)
    cutoff = conformal_cutoff([*map(metrics.label_chance, records(held))], error_rate)
    return {"error_rate": error_rate, "level": level, "examples": len(held), **found._asdict(), "set_cutoff": cutoff}
