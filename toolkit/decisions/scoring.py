"""A request for many names as a backend's own requests, in batches of bounded size. Knows no question."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from toolkit.backends import Backend
from toolkit.backends.local import LocalBackend
from toolkit.backends.local.text import Codec
from toolkit.core.records import Json, Outcome, Outcomes, ScoreRequest, TokenScores, TokensRequest
from toolkit.decisions.names import NamesRequest

BATCH = 16_000_000  # token ids held at a time, at about 16 bytes each. What a batch's prompts share is run once
REQUEST = 400  # what a request itself takes, counted in token ids
FEW = 256  # requests

Tokens = tuple[int, ...]


class Spelled(NamedTuple):
    """A name's tokens, and how many of the prompt's last ones they replace, where a token spans the join."""

    ids: Tokens
    replaces: int

    def after(self, prompt: Tokens) -> Tokens:
        return prompt[: len(prompt) - self.replaces] + self.ids


class Speller:
    """Tokenises each name once, behind the last line that the prompts have in common, and not once for every prompt."""

    def __init__(self, codec: Codec) -> None:
        self._codec, self._known = codec, dict[tuple[str, str], Spelled]()

    def prompt(self, text: str) -> Tokens:
        return tuple(self._codec.raw(text).tolist())

    def name(self, prompt: str, text: str) -> Spelled:
        cue = prompt[prompt.rindex("\n") :]
        if (cue, text) not in self._known:
            ids, first = self._codec.continuation(before := self._codec.raw(cue), cue + text)
            self._known[cue, text] = Spelled(tuple(ids[first:].tolist()), len(before) - first)
        return self._known[cue, text]


class Scorer:
    """Stands in front of a backend that can score."""

    def __init__(self, model: Backend) -> None:
        self.model = model

    def findings(self) -> Json:
        return self.model.findings()

    def stream(self, requests: Sequence[NamesRequest], *, cache: bool = True) -> Outcomes:
        speller = Speller(self.model.codec) if isinstance(self.model, LocalBackend) else None
        waiting: dict[int, dict[int, Outcome]] = {index: {} for index in range(len(requests))}
        for batch in _batches(requests, speller):
            with closing(self.model.stream([request for _, _, request in batch], cache=cache)) as outcomes:
                for outcome in outcomes:
                    index, option, _ = batch[outcome.index]
                    if (own := waiting.get(index)) is None:  # another of its names has failed
                        continue
                    own[option] = outcome
                    if outcome.status != "ok":
                        del waiting[index]
                        yield Outcome(index, outcome.status, None, outcome.error, outcome.prompt_tokens)
                    elif len(own) == len(requests[index].continuations):
                        del waiting[index]
                        yield _joined(index, requests[index], [own[at] for at in range(len(own))], speller)
            batch.clear()


def _batches(
    requests: Sequence[NamesRequest], speller: Speller | None
) -> Iterator[list[tuple[int, int, ScoreRequest]]]:
    """No row is done without its blank, so those go first, unless a short run would then read its shots twice."""
    order = sorted(range(len(requests)), key=lambda index: not requests[index].blank)
    blanks = sum(request.blank for request in requests)
    apart = len(requests) > FEW or not any(request.shots for request in requests)
    batch: list[tuple[int, int, ScoreRequest]] = []
    size = 0
    for place, index in enumerate(order):
        text, ids = requests[index].prompt, speller.prompt(requests[index].prompt) if speller else ()
        for option, name in enumerate(requests[index].continuations):
            if size >= BATCH or (apart and (place, option) == (blanks, 0)):
                yield batch
                batch, size = [], 0
            request = ScoreRequest(text, name)
            if spelled := speller and speller.name(text, name):
                request = TokensRequest(text, name, spelled.after(ids), len(spelled.ids))
            batch.append((index, option, request))
            size += len(ids) + REQUEST
    yield batch


def _joined(index: int, request: NamesRequest, parts: Sequence[Outcome], speller: Speller | None) -> Outcome:
    """A local model reads the prompt once, and each distinct beginning of a name once. A server does not say."""
    lengths = [part.prompt_tokens or 0 for part in parts]
    scores = [sum(part.value.logprobs) if isinstance(part.value, TokenScores) else part.value for part in parts]
    tokens = sum(lengths)
    if speller:
        names = [speller.name(request.prompt, name).ids for name in request.continuations]
        tokens = lengths[0] - len(names[0]) + len({ids[:end] for ids in names for end in range(1, len(ids))})
    value, cached = {"scores": scores, "tokens": tokens}, all(part.cached for part in parts)
    return Outcome(index, value=value, prompt_tokens=max(lengths), cached=cached)
