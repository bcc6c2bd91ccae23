"""Two models that transformers runs here, asked as one through the runner and the cache. Knows no question."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from os import PathLike, fspath
from typing import Any, NamedTuple

from toolkit.backends import Backend, Model
from toolkit.backends.base import EDITION
from toolkit.backends.local import LocalBackend
from toolkit.core.cache import through_cache
from toolkit.core.errors import InputError, NotComparableError
from toolkit.core.records import Item, Json, Outcomes, digest
from toolkit.diff.models import describe, open_model
from toolkit.runs.rows import Case, Row
from toolkit.runs.runner import Job

NOTHING = Item("", "", "")


class Couple:
    """Opening it loads no weights. `work` names the function that needs the two, in messages and cache keys."""

    def __init__(self, base: Model, candidate: Model, work: str) -> None:
        if isinstance(candidate, list | tuple | dict):
            raise InputError(f"{work} takes one candidate at a time")
        self.base = opened(base, None, work)
        self.candidate = opened(candidate, self.base, work)
        self.sides = describe(self.both, [None, None])
        if self.base.codec.signature != self.candidate.codec.signature:
            names = " and ".join(side.label for side in self.sides)
            raise NotComparableError(f"{work} needs one vocabulary, and the tokenizers of {names} differ")
        self.limit = min(filter(None, (model.context_limit for model in self.both)), default=2**31)
        self.configs = [model.weights.config().get_text_config() for model in self.both]
        self.width = min(self.base.codec.size, *(config.vocab_size for config in self.configs))
        self._identity = digest([model.identity() for model in self.both], work, EDITION)

    @property
    def both(self) -> list[LocalBackend]:
        return [self.base, self.candidate]

    def provenance(self) -> Json:
        base, candidate = ({**side.facts, "label": side.label} for side in self.sides)
        return {"base": base, "candidate": candidate}

    def job(self, label: str, requests: Sequence[Any], compute: Callable[[list[Any]], Outcomes]) -> Job:
        """Each row has a `request`, which is made of JSON values, and the `value` that was computed for it."""
        cases = [Case(NOTHING, "", known={"request": request, "value": None}) for request in requests]
        return Job(label, asker := Asker(self, compute), asker, cases)

    def steps(self, jobs: Iterator[Job], planned: int) -> Iterator[Job]:
        """The jobs of a search, and then as done the steps that were planned for and not needed."""
        label = ""
        for job in jobs:
            yield job
            planned, label = planned - len(job.done), job.label
        spare = self.job(label, [], list)  # type: ignore[arg-type]
        spare.cases = [Case(NOTHING, "", known={"status": "ok", "cached": True})] * planned
        yield spare

    def key(self, request: object) -> str:
        return digest(self._identity, request)


class Asker(NamedTuple):
    """The model and the solver of a couple's job."""

    couple: Couple
    compute: Callable[[list[Any]], Outcomes]

    def stream(self, requests: Sequence[Any]) -> Outcomes:
        folders = [model.cache_folder for model in self.couple.both]
        return through_cache(
            folders[0] if all(folders) else None,
            [*map(self.couple.key, requests)],
            lambda missing: self.compute([requests[index] for index in missing]),
        )

    def findings(self) -> Json:
        return {}

    def requests(self, case: Case) -> list[object]:
        return [case.known["request"]]

    def read(self, case: Case, values: Sequence[Any]) -> Row:
        return {"status": "ok", "value": values[0]}


def opened(given: Model, base: Backend | None, work: str, **options: Any) -> LocalBackend:
    served = isinstance(given, str | PathLike) and fspath(given).lower().endswith(".gguf")
    model = given if served else open_model(given, ExitStack(), base, **options)
    if not (isinstance(model, LocalBackend) and "distributions" in model.verbs):
        raise NotComparableError(
            f"{work} needs both models run here by transformers, and {getattr(model, 'name', model)} is not: "
            "a server, vLLM, replicas or a GGUF file gives neither its parts nor full distributions"
        )
    return model
