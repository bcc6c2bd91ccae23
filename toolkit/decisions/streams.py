"""What stands between the runner and a model: asking each request once, and timing. Knows no question."""

import time
import warnings
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from toolkit.backends import Backend
from toolkit.backends.base import FINDINGS
from toolkit.backends.local import LocalBackend
from toolkit.core.cache import forget, through_cache
from toolkit.core.records import Json, NextTokenRequest, Outcome, Outcomes, digest
from toolkit.decisions.names import NamesRequest
from toolkit.decisions.scoring import Scorer
from toolkit.runs.runner import Streams

Asked = NextTokenRequest | NamesRequest


@dataclass
class Distinct:
    """Puts a request to the model only if it is not among the `outcomes`, which two of these may share."""

    model: Streams
    outcomes: dict[Asked, Outcome] = field(default_factory=dict)

    def findings(self) -> Json:
        return self.model.findings()

    def stream(self, requests: Sequence[Asked]) -> Outcomes:
        places: dict[Asked, list[int]] = {}
        for index, request in enumerate(requests):
            if request in self.outcomes:
                yield replace(self.outcomes[request], index=index)
            else:
                places.setdefault(request, []).append(index)
        with closing(self.model.stream(new := list(places))) as outcomes:
            for outcome in outcomes:
                self.outcomes[new[outcome.index]] = outcome
                yield from (replace(outcome, index=index) for index in places[new[outcome.index]])


class Timed:
    """Times one list of requests. Until `finish`, the cache holds each reading with the seconds that it took.

    Those lie under keys of their own, so that no other run's answers pass for timed ones.
    """

    def __init__(self, model: Backend, front: Backend | Scorer) -> None:
        self.model, self.seconds, self._front = model, 0.0, front
        self._folder, self._keys, self._answered = model.cache_folder, list[str](), 0
        if isinstance(model, LocalBackend):  # so that loading is not timed
            list(model.stream([NextTokenRequest("A", ("A",), chat=False)], cache=False))

    def findings(self) -> Json:
        return self.model.findings()

    def stream(self, requests: Sequence[Any]) -> Outcomes:
        about = {name: value for name, value in self.model.provenance().items() if name not in FINDINGS}
        run = self._folder and digest(about, "timed", requests)
        self._keys, earlier = [f"{run}/{index}" for index in range(len(requests))], list[float]()
        started = last = time.perf_counter()

        def compute(missing: list[int]) -> Outcomes:
            return self._front.stream([requests[index] for index in missing], cache=False)

        def write(outcome: Outcome) -> Json:
            return {"outcome": vars(outcome), "seconds": time.perf_counter() - last}

        def read(entry: Json) -> Outcome:
            outcome = Outcome(**entry["outcome"])
            earlier.append(float(entry["seconds"]))
            return outcome

        try:
            with closing(through_cache(self._folder, self._keys, compute, write, read)) as outcomes:
                for count, outcome in enumerate(outcomes):
                    if earlier and not count:
                        kept = f"with its {len(earlier)} timed readings"
                        warnings.warn(f"continuing an unfinished benchmark, {kept}", stacklevel=2)
                    self._answered += outcome.status == "ok"
                    last = time.perf_counter()
                    yield outcome
        finally:
            self.seconds = time.perf_counter() - started + sum(earlier)

    def finish(self) -> None:
        """If every reading is in, the next run is timed anew. Else that one asks only for the rest."""
        if self._folder and self._answered == len(self._keys):
            forget(self._folder, self._keys)
