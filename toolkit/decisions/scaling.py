"""A calibration as a rule from scores to probabilities, and the models that it fits. Fits nothing."""

import math
import os
import warnings
from typing import Annotated, Literal, TypeAlias

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from scipy.special import softmax

from toolkit.backends.adapter_files import may_be_same, other_model
from toolkit.core.errors import InputError
from toolkit.core.files import MAX_BYTES, PathLike, read_json
from toolkit.core.records import Json
from toolkit.decisions.documents import Documented
from toolkit.metrics.calibration import Floats
from toolkit.runs.rows import Row, records, scored, table
from toolkit.runs.storage import first_fault
from toolkit.runs.wording import counted

IN_MEMORY = "(in memory)"
ANSWER_COLUMNS = {"correct": "boolean", "score": "float64", "extracted": "str"}
ANSWER_COLUMNS |= {"pick": "Int64", "top": "float64", "probabilities": "object"}

Temperature = Annotated[float, Field(gt=0, lt=math.inf)]
Share = Annotated[float, Field(ge=0, le=1)]
ByOption = dict[str, dict[str, Annotated[float, Field(allow_inf_nan=False)]]]  # by question id and option
CalibrationSource: TypeAlias = "Documented | Scaling | PathLike | Json | None"


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)


class Guarantee(Strict):
    """What the examples kept from the fit promise at `error_rate`."""

    error_rate: Share
    threshold: Annotated[float, Field(ge=0)] | None
    set_cutoff: Share


class Shots(Strict):
    count: int
    sha256: str


class Scaling(Strict):
    """With no argument, the model's raw probabilities. Without `marks`, it knows its model only by name."""

    path: str | None = None
    model: str = ""
    temperature: Temperature = 1.0
    revision: str | None = None
    adapter: str | None = None
    chat_template: str | None = None
    precision: str | None = None
    permutations: int | None = None
    readout: Literal["letters", "names"] = "letters"
    shots: Shots | None = None
    marks: dict[str, str | None] | None = None
    seen: list[str] = []  # hashes of the states it was made from
    temperatures: dict[str, Temperature] = {}  # by question type
    bias: ByOption = {}
    prior: ByOption = {}  # taken from the scores before all else
    prior_texts: int = 0  # how many it is the mean over
    guarantee: Guarantee | None = None

    @classmethod
    def read(cls, source: CalibrationSource) -> "Scaling":
        """From a path, a document, a result of `calibrate`, or None."""
        from toolkit.compat import ster

        if source is None or isinstance(source, Scaling):
            return source or cls()
        path, content = IN_MEMORY, source.document if isinstance(source, Documented) else source
        if isinstance(source, str | os.PathLike) and not isinstance(source, Documented):
            path, content = os.fspath(source), read_json(source, MAX_BYTES)
        try:
            return cls.model_validate(ster.read_calibration(content, path) | {"path": path})
        except ValidationError as error:
            raise InputError(f"calibration {path} is damaged: {first_fault(error)}") from None

    @property
    def words(self) -> str:
        """What follows "a temperature of"."""
        by_type = ", ".join(f"{value:.3g} for {kind}" for kind, value in self.temperatures.items())
        return (by_type or f"{self.temperature:.3g}") + " and a bias for each option" * bool(self.bias)

    def check_name(self, name: str) -> None:
        """The part of `check` that needs no model."""
        if self.path and not may_be_same(self.model, name):
            raise InputError(self._refusal(name))

    def check_reading(self, reading: Json, *, unlabelled: bool = False) -> None:
        """The part of `check` that needs only `Readout.describe`."""
        if not self.path:
            return
        fitted = f"calibration {self.path} was fitted with"
        readout, shots = reading.get("readout", "letters"), reading.get("shots")
        if self.readout != readout:
            raise InputError(f'{fitted} readout="{self.readout}", not "{readout}"')
        if (own := self.shots and self.shots.model_dump()) != shots:
            before, now = (counted(one["count"], "shot") if one else "no shots" for one in (own, shots))
            raise InputError(f"{fitted} other shots" if before == now else f"{fitted} {before}, not with {now}")
        if unlabelled:
            raise InputError(f"calibration {self.path} holds for its own prior; give the unlabelled texts to calibrate")

    def check(self, about: Json) -> None:
        """Refuse a model, described by `identity.describe`, that it was not fitted for."""
        if not self.path:
            return
        name, marks = about["model"], self.marks or {}
        self.check_name(name)
        self.check_reading(about)
        if fault := other_model(self.model, marks.get("weights"), name, about["marks"]["weights"]):
            raise InputError(f"{self._refusal(name)}: {fault}")
        if self.marks is None:
            if about["adapter"]:
                warnings.warn(f"calibration {self.path} does not say which adapter it was fitted with", stacklevel=3)
            return
        one_adapter = may_be_same(self.adapter or "", about["adapter"] or "")
        same = {key: getattr(self, key) == about[key] for key in ("revision", "permutations", "chat_template")}
        same["adapter"] = marks.get("adapter") == about["marks"]["adapter"] and bool(self.adapter) == bool(
            about["adapter"]
        )
        if key := next((key for key in same if not same[key]), None):
            fitted, now = ("none" if value is None else repr(value) for value in (getattr(self, key), about[key]))
            changed = ": its weights are not the same" * (key == "adapter" and one_adapter)
            raise InputError(f"calibration {self.path} was fitted with {key} {fitted}, not {now}{changed}")
        if marks.get("options") != about["marks"].get("options"):
            raise InputError(f"calibration {self.path} was fitted with other template_options or extra_body")
        if self.precision != about["precision"]:
            warnings.warn(
                f"calibration {self.path} was fitted in {self.precision}, not {about['precision']}", stacklevel=3
            )

    def corrected(self, row: Row) -> Floats:
        """A reading's scores, less the prior."""
        prior = self.prior.get(row["question_id"], {})
        return np.subtract(row["logits"], [prior.get(name, 0) for name in row["names"]])

    def answer(self, row: Row) -> Row:
        """A reading's probabilities, the likeliest option (first on ties), and its score if there is a label."""
        if row["status"] != "ok":
            return {}
        temperature, bias = self.temperatures.get(row["type"], self.temperature), self.bias.get(row["question_id"], {})
        scores = self.corrected(row) + temperature * np.array([bias.get(name, 0) for name in row["names"]])
        with np.errstate(over="ignore"):  # ster's later fits are unbounded
            chances, best = softmax((scores - scores.max()) / temperature).tolist(), int(scores.argmax())
        cells = {"extracted": row["options"][best], "pick": best, "top": chances[best], "probabilities": chances}
        return cells | (scored(best == row["label"]) if "label" in row else {})

    def rescaled(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The same readings, with this rule's answers."""
        readings = records(rows[["status", "type", "question_id", "names", "options", "logits", "label"]])
        answers = table([*map(self.answer, readings)], ANSWER_COLUMNS, others=False)
        return rows.assign(**answers.set_axis(rows.index))

    def _refusal(self, name: str) -> str:
        return f"calibration {self.path} was fitted for model '{self.model}', not '{name}'"
