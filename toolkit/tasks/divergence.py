"""KL(base || candidate) over the whole vocabulary, a chunk of positions at a time. Knows nothing of summaries."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from toolkit.backends import Backend
from toolkit.backends.local import LocalBackend
from toolkit.core.cache import through_cache
from toolkit.core.errors import InputError
from toolkit.core.records import Item, Json, Outcome, Outcomes, digest
from toolkit.metrics.metric import MetricSpec
from toolkit.runs.rows import Case, Row, scored
from toolkit.tasks.solvers import Solver

if TYPE_CHECKING:
    from torch import Tensor

TEXTS_AT_ONCE = 256
FLOOR = -1e4  # stands for the logarithm of 0, so that a token that both models rule out adds nothing


class Text(NamedTuple):
    """A request for the KL on a text, of the candidate at this place."""

    candidate: int
    text: str


class Divergence(Solver):
    """A row's `kl` is the mean over the text's positions, in nats. Each of its `positions` has the token, the KL of
    what the two expect after it, and each one's likeliest next token with its probability."""

    method, verb = "divergence", "distributions"

    def pose(self, item: Item, answers: str, candidate: int = 0) -> Case:
        return Case(item, item.question, known={"candidate": candidate, "kl": None, "positions": []})

    def requests(self, case: Case) -> list[Text]:
        return [Text(case.known["candidate"], case.item.question)]

    def read(self, case: Case, values: Sequence[Json]) -> Row:
        [value] = values
        return scored(value["kl"]) | {"correct": None, "kl": value["kl"], "positions": value["tokens"]}

    def lacking(self, model: str) -> str:
        return f"{model} gives no full next-token distributions, which KL needs"


def kl_metric(task: str, name: str = "output_divergence_kl") -> MetricSpec:
    description = "KL divergence of the derivative from the base, in nats a token"
    return MetricSpec(name, description, task, "kl", test="one_sample", higher_is_better=False, directional=False)


class Pairs:
    """A base with its candidates, which the runner asks as one model. One pass of the base serves them all."""

    def __init__(self, base: Backend, candidates: Sequence[Backend]) -> None:
        self.base, *self.candidates = map(_local, (base, *candidates))

    def findings(self) -> Json:
        return {}

    def stream(self, requests: Sequence[Text]) -> Outcomes:
        models = [self.base, *self.candidates]
        first, *others = (digest(model.identity()) for model in models)
        return through_cache(
            self.base.cache_folder if all(model.cache_folder for model in models) else None,
            [digest(first, others[place], "kl", text) for place, text in requests],
            lambda missing: self._compute([requests[index] for index in missing]),
            read=lambda entry: Outcome(0, value={"kl": float(entry["kl"]), "tokens": [*map(dict, entry["tokens"])]}),
        )

    def _compute(self, requests: Sequence[Text]) -> Outcomes:
        """Every model reads the base's token ids, so that a BOS on one side only shifts nothing."""
        codec, askers = self.base.codec, dict[Text, list[int]]()
        ids = {text: codec.prompt(text, chat=False) for _, text in requests}
        for index, request in enumerate(requests):
            other, size = self.candidates[request.candidate], len(ids[request.text])
            if other.codec.signature != codec.signature:
                raise InputError(
                    f"KL needs one vocabulary, and {self.base.name} and {other.name} give tokens other ids"
                )
            if size > (limit := min(self.base.context_limit or np.inf, other.context_limit or np.inf)):
                yield Outcome(index, "too_long", error=f"{size} tokens do not fit the context of {limit}")
            else:
                askers.setdefault(request, []).append(index)
        groups: dict[tuple[str, ...], list[int]] = {}  # the candidates that need the same texts
        for place in range(len(self.candidates)):
            groups.setdefault(tuple(text for other, text in askers if other == place), []).append(place)
        for texts, places in groups.items():
            for start in range(0, len(texts), TEXTS_AT_ONCE):
                for place, at, value in self._read([ids[text] for text in texts[start:][:TEXTS_AT_ONCE]], places):
                    yield from (Outcome(index, value=value) for index in askers[Text(place, texts[start + at])])

    def _read(self, sequences: Sequence[np.ndarray], places: Sequence[int]) -> Iterator[tuple[int, int, Json]]:
        codec, piece = self.base.codec, cache(self.base.codec.piece)
        streams = [model.distributions(sequences) for model in (self.base, *(self.candidates[at] for at in places))]
        read: dict[tuple[int, int], list[tuple[float, int, float, int, float]]] = {}
        for ours, *theirs in zip(*streams, strict=True):
            for place, chunk in zip(places, theirs, strict=True):
                positions = read.setdefault((place, ours.text), [])
                positions += _compare(ours.logprobs, chunk.logprobs, codec.size)
                if len(positions) == len(ours.ids):
                    tokens = [
                        {"token": token, "kl": kl, "base_token": piece(a), "base_probability": p}
                        | {"candidate_token": piece(b), "candidate_probability": q}
                        for token, (kl, a, p, b, q) in zip(codec.pieces(ours.ids.tolist()), positions, strict=True)
                    ]
                    mean = float(np.mean([kl for kl, *_ in read.pop((place, ours.text))]))
                    yield place, ours.text, {"kl": mean, "tokens": tokens}


def _local(model: Backend) -> LocalBackend:
    if not isinstance(model, LocalBackend):
        raise InputError(f"KL needs full next-token distributions, which {model.name} does not give")
    return model


def _compare(first: "Tensor", second: "Tensor", vocabulary: int) -> Iterator[tuple[float, int, float, int, float]]:
    """For each position: the KL, then each side's likeliest token and its probability."""
    width = min(vocabulary, first.shape[1], second.shape[1])  # the padding goes before normalising
    p, q = (normalised(side.to(first.device), width) for side in (first, second))
    (p_top, p_token), (q_top, q_token) = p.max(-1), q.max(-1)
    columns = (divergence(p, q), p_token, p_top.exp(), q_token, q_top.exp())
    return zip(*(column.tolist() for column in columns), strict=True)


def normalised(logits: "Tensor", width: int) -> "Tensor":
    """Log-probabilities over the first `width` tokens."""
    return logits[:, :width].log_softmax(-1).clamp_(min=FLOOR)


def divergence(p: "Tensor", q: "Tensor") -> "Tensor":
    """KL(p || q) for each row of log-probabilities."""
    return (p - q).mul_(p.exp()).sum(-1).clamp_(min=0)
