"""A run that also gives one of ster's documents. Knows nothing of what the document holds."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import pandas as pd

from toolkit.core.records import Json
from toolkit.runs import Run
from toolkit.runs.result import KINDS
from toolkit.runs.storage import Tables

SECOND = "-2"  # ends the kind of a run with names, shots or a prior, which the first release would misread


class Documented(Run):
    """`run["metrics"]` is `run.document["metrics"]`. A saved file is both that document and a run for `open_run`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            KINDS[cls.kind + SECOND] = cls

    def __init__(self, rows: pd.DataFrame, provenance: Json, tables: Tables | None = None) -> None:
        super().__init__(rows, provenance, tables)
        if "readout" in provenance["about"] or provenance.get("scaling", {}).get("prior"):
            vars(self)["kind"] = self.kind + SECOND

    def listing(self) -> Json:
        return super().listing() | {"kind": type(self).kind}

    @property
    @abstractmethod
    def document(self) -> Json:
        """What the command line prints."""

    def __getitem__(self, key: str) -> Any:
        return self.document[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.document)

    def keys(self) -> list[str]:
        return list(self.document)

    def get(self, key: str, default: object = None) -> Any:
        return self.document.get(key, default)

    def _beside(self) -> Json:
        return self.document
