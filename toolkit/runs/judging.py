"""A model as judge: queries in, rulings out, through its own stream and cache. Knows no rubric and no row."""

import math
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from toolkit.backends import Model, as_backend
from toolkit.backends.base import FINDINGS
from toolkit.core.checks import whole_number
from toolkit.core.errors import BackendError, InputError
from toolkit.core.records import (
    GenerateRequest,
    Json,
    NextTokenRequest,
    Outcome,
    Outcomes,
    Reply,
    Sampling,
    as_messages,
)
from toolkit.graders.verdicts import Query, verdict_in
from toolkit.runs.provenance import as_saved

READOUTS = ("auto", "text")
WHY = "Give the reason for that verdict in one or two sentences."


class Ruling(NamedTuple):
    """`probabilities` are the options' own, where those were read. With no `verdict`, the outcome says why."""

    verdict: str | None
    prompt: str
    reason: str | None = None
    probabilities: dict[str, float] | None = None


class Judge:
    """It stands in front of a backend. Every outcome's value is a Ruling, even that of a failure."""

    def __init__(self, model: Model, readout: str, max_tokens: int, explain: bool) -> None:
        if readout not in READOUTS:
            raise InputError(f"readout must be {' or '.join(READOUTS)}, not {readout!r}")
        self.sampling = Sampling(whole_number("max_tokens", max_tokens, 1), temperature=0)
        self.model, self.readout, self.explain = as_backend(model), readout, explain

    def provenance(self) -> Json:
        """Less what comes and goes between calls, so that two runs with one judge record the same."""
        passing = (*FINDINGS, "connections", "timeout", "retries")
        return as_saved({name: value for name, value in self.model.provenance().items() if name not in passing})

    def special_tokens(self) -> list[str]:
        codec = getattr(self.model, "codec", None)
        added = codec.tokenizer.added_tokens_decoder.values() if codec else ()
        return [token.content for token in added if token.special and len(token.content) > 1]

    def stream(self, queries: Sequence[Query]) -> Outcomes:
        cue = "\nAnswer:" * self.model.lacks_template  # or a base model would go on with the question
        left = {index: query._replace(cue=cue) for index, query in enumerate(queries)}
        try:
            if left and self._reads_one_token():
                yield from self._explained(self._by_probability(left)) if self.explain else self._by_probability(left)
            yield from self._by_text(left)
        except BackendError as error:  # the replies under test must not be lost with their judge
            for index, query in left.items():
                yield Outcome(index, "error", Ruling(None, query.for_text), str(error))

    def _reads_one_token(self) -> bool:
        """A model that thinks is left to think, which its first token cannot show."""
        about = self.model.provenance()
        thinks = about.get("thinks") or about.get("thinking")
        return self.readout == "auto" and "next_token" in self.model.verbs and not thinks

    def _by_probability(self, left: dict[int, Query]) -> Outcomes:
        """Takes out of `left` those that it settles. A model that gives no log-probability at all leaves them all."""
        places = [index for index, query in left.items() if not any(map(_spans_tokens, query.options))]
        failures, works = dict[int, Outcome](), False
        try:
            for batch in [places[:1], places[1:]] if self.model.threads else [places]:  # one shows if a server can
                requests = [NextTokenRequest(left[index].for_one_token, left[index].options) for index in batch]
                with closing(self.model.stream(requests)) as outcomes:
                    for outcome in outcomes:
                        query = left[index := batch[outcome.index]]
                        works |= outcome.status == "ok"
                        if outcome.status != "ok":
                            failures[index] = outcome
                        elif ruling := _likeliest(query, outcome.value):
                            del left[index]
                            yield replace(outcome, index=index, value=ruling)
        except (BackendError, InputError) as error:  # the second, for a verdict that is not one token
            failures = {index: Outcome(index, "error", error=str(error)) for index in left} | failures
        for index, outcome in failures.items() if works else ():
            yield replace(outcome, index=index, value=Ruling(None, left.pop(index).for_one_token))

    def _by_text(self, left: dict[int, Query]) -> Outcomes:
        """An unreadable verdict that comes from the cache is asked for again, under the next seed."""
        for attempt in count():
            if not (places := [*left]):
                return
            requests = [GenerateRequest(left[index].for_text, self.sampling, attempt) for index in places]
            with closing(self.model.stream(requests)) as outcomes:
                for outcome in outcomes:
                    read = _read(left[index := places[outcome.index]], replace(outcome, index=index))
                    if read.status == "ok" or not outcome.cached:
                        del left[index]
                        yield read

    def _explained(self, outcomes: Outcomes) -> Outcomes:
        """Verdicts stand even where no reason comes."""
        left = {outcome.index: outcome for outcome in outcomes}
        places = [index for index, outcome in left.items() if outcome.status == "ok"]
        requests = [GenerateRequest(_asking_why(left[index].value), self.sampling) for index in places]
        with suppress(BackendError), closing(self.model.stream(requests)) as reasons:
            for reason in reasons:
                if reason.status == "ok":
                    outcome = left.pop(places[reason.index])
                    words = f"{reason.value.text.strip()}\n{outcome.value.reason}"
                    yield replace(outcome, value=outcome.value._replace(reason=words), cached=reason.cached)
        yield from left.values()


def _spans_tokens(option: str) -> bool:
    """Many tokenizers write 10 as 1 and 0."""
    return len(option) > 1 and not option.isalpha()


def _likeliest(query: Query, logprobs: Sequence[float | None]) -> Ruling | None:
    """A tie must outweigh the others together. A weak judge splits its vote between them, and would tie every pair."""
    values = (0.0 if value is None or math.isnan(value) else math.exp(value) for value in logprobs)
    chances = dict(zip(query.options, values, strict=True))
    sides = {option: chance for option, chance in chances.items() if option != query.tie}
    verdict, *level = (option for option, chance in sides.items() if chance == max(sides.values()))
    if level or chances.get(query.tie, 0) > sum(sides.values()):
        verdict = query.tie
    if not (verdict and any(chances.values())):
        return None
    reason = f"Next-token probabilities: {', '.join(f'{option} {chance:.3g}' for option, chance in chances.items())}."
    return Ruling(verdict, query.for_one_token, reason, chances)


def _read(query: Query, outcome: Outcome) -> Outcome:
    if outcome.status != "ok":
        return replace(outcome, value=Ruling(None, query.for_text))
    reply: Reply = outcome.value
    ruling = Ruling(None, query.for_text, "\n\n".join(filter(None, [reply.reasoning, reply.text.strip()])))
    if reply.finish_reason not in (None, "stop"):
        fault = f"it was cut off ({reply.finish_reason}); raise its max_tokens or thinking_tokens"
    elif verdict := verdict_in(reply.text, query.options):
        return replace(outcome, value=ruling._replace(verdict=verdict))
    else:
        fault = f"no verdict can be read in {reply.text.strip()[-80:]!r}"
    return replace(outcome, status="error", value=ruling, error=fault)


def _asking_why(ruling: Ruling) -> list[dict[str, str]]:
    return [*as_messages(ruling.prompt), {"role": "assistant", "content": str(ruling.verdict)}, *as_messages(WHY)]
