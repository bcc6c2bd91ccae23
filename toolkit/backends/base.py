"""What all backends share: the public verbs and the cache, over one stream of outcomes. Knows no model."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from toolkit.core.cache import Cache, cache_folder, copy_entries, through_cache
from toolkit.core.errors import BackendError, InputError
from toolkit.core.files import PathLike
from toolkit.core.records import (
    GenerateRequest,
    Json,
    NextTokenRequest,
    Outcome,
    Outcomes,
    Prompt,
    Reply,
    Request,
    Sampling,
    ScoreRequest,
    TokenScores,
    TokensRequest,
    digest,
    sample_seed,
)

VERB = {GenerateRequest: "generate", ScoreRequest: "score", TokensRequest: "score", NextTokenRequest: "next_token"}
EDITION = 2  # of the rules by which a cached result was made; an entry that names none is of the first
FINDINGS = ("notes", "ignored", "prompt_cap", "thinks", "thinking_budget", "engine_path")  # may show only in a run
RAISED_CAPS: dict[int | None, int] = {1280: 512}  # IFEval's, and what it was in the first release

Value = Reply | float | list[float | None]


class Backend(ABC):
    """A model behind a few verbs. `tk.backend` makes one; a subclass of your own gives `identity` and `compute`.

    Args:
        name: The label in tables and figures.
        cache: True, False or a folder.

    Example:
        >>> class Echo(tk.backends.Backend):
        ...     def identity(self):
        ...         return {"echo": 1}
        ...     def compute(self, requests):
        ...         for index, request in enumerate(requests):
        ...             yield tk.backends.Outcome(index, value=tk.backends.Reply.from_content(request.prompt))
        >>> Echo("echo").generate(["Hello"])
    """

    verbs: frozenset[str] = frozenset({"generate"})
    default_sampling = Sampling()  # what fills in the settings that a request leaves unset
    fixed_temperature = False  # true once the model has refused a temperature; none is sent from then on
    threads = 0  # how many threads may usefully call the verbs at once; 0 means only one at a time

    cache_folder: Path | None  # where results may be kept under `identity()` right now; None if they may not

    def __init__(self, name: str, *, cache: bool | PathLike = True) -> None:
        self.name = name
        self.cache_folder = cache_folder(cache)

    @abstractmethod
    def identity(self) -> Json:
        """All that decides this model's results right now, which is part of every cache key.

        Returns:
            A dict of JSON values that holds no secret.

        Example:
            >>> model.identity()["precision"]
        """

    @abstractmethod
    def compute(self, requests: Sequence[Request]) -> Outcomes:
        """Do the work, without the cache. A failure of one request is an outcome; one that dooms them all is raised.

        Args:
            requests: Requests that are all of one verb.

        Returns:
            A generator of one Outcome per request, in any order, each as soon as it is known. Closing it ends the work.

        Example:
            >>> [outcome.value for outcome in model.compute(requests)]
        """

    @property
    def context_limit(self) -> int | None:
        """The most tokens that prompt and reply may hold together, where known."""
        return None

    @property
    def lacks_template(self) -> bool:
        """Whether a chat prompt would reach the model as bare text, though the user did not ask for that."""
        return False

    def count_tokens(self, text: str) -> int | None:
        """The length of a text in this model's tokens, without BOS or a template.

        Args:
            text: The text to measure.

        Returns:
            The count, or None where the backend cannot tell.

        Example:
            >>> model.count_tokens("The sky is blue.")
        """
        return None

    def findings(self) -> Json:
        """Those of FINDINGS that are known so far. They are part of the provenance, and cost no request."""
        return {}

    def spoiled(self, request: Request, value: Value) -> bool:
        """Whether a result of the cache's first edition may be wrong, by a fault since mended. It is made again."""
        return False

    def provenance(self) -> Json:
        """What a reviewer needs to know of the model.

        Returns:
            The name and the identity, with whatever else the backend records, as JSON values.

        Example:
            >>> model.provenance()["name"]
        """
        return {"name": self.name, **self.identity(), **self.findings()}

    def close(self) -> None:  # noqa: B027 - optional for subclasses
        """Free what the backend holds. It can be used again, and leaving a `with` block closes it too.

        Example:
            >>> model.close()
        """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def generate(
        self,
        prompts: Iterable[Prompt],
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        stop: str | Sequence[str] = (),
        n: int = 1,
        seed: int = 1234,
        chat: bool = True,
    ) -> list[Reply]:
        """Write replies. A sampling setting that is None is left to the backend.

        Args:
            prompts: Texts, or lists of messages with a role and a content.
            max_tokens: The most tokens of an answer. A thought has a budget of its own.
            temperature: 0 takes the likeliest token.
            top_k, top_p, min_p: Filters on the tokens that may be drawn.
            stop: Texts that end an answer, and are left out of it.
            n: The replies to each prompt.
            seed: The seed of a local model's draws.
            chat: False skips the chat template.

        Returns:
            One flat list of Reply, prompt by prompt.

        Example:
            >>> model.generate(["Name a colour."], max_tokens=16)[0].text
        """
        if n < 1:
            raise InputError(f"n must be at least 1, not {n}")
        sampling = Sampling(max_tokens, temperature, top_k, top_p, min_p, stop)  # type: ignore[arg-type]
        drawn: Counter[str] = Counter()
        requests = []
        for prompt in _prompt_list(prompts):
            key = digest(prompt)
            for _ in range(n):
                requests.append(GenerateRequest(prompt, sampling, sample_seed(seed, key, drawn[key]), chat))
                drawn[key] += 1
        return self._values(requests)

    def score(self, pairs: Iterable[tuple[str, str]]) -> list[float]:
        """Score continuations. No template is applied.

        Args:
            pairs: Pairs of texts, (context, continuation).

        Returns:
            The summed log-probability of each continuation after its context.

        Example:
            >>> model.score([("The sky is", " blue"), ("The sky is", " green")])
        """
        pairs = list(pairs)
        if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
            raise InputError("score takes a list of (context, continuation) pairs")
        return self._values([ScoreRequest(*pair) for pair in pairs])

    def next_token(
        self, prompts: Iterable[Prompt], candidates: Sequence[str], *, chat: bool = True
    ) -> list[list[float | None]]:
        """Read how likely each candidate is as the answer's first token, with or without a leading space.

        Args:
            prompts: Texts, or lists of messages with a role and a content.
            candidates: Texts of one token each.
            chat: False skips the chat template.

        Returns:
            For each prompt, a log-probability per candidate. None stands for one that a server left out.

        Example:
            >>> model.next_token(["Is ice cold? Say Yes or No."], ["Yes", "No"])
        """
        return self._values([NextTokenRequest(prompt, tuple(candidates), chat) for prompt in _prompt_list(prompts)])

    def stream(self, requests: Sequence[Request], *, cache: bool = True) -> Outcomes:
        """One outcome per request, all of one verb: first those in the cache, then the rest, stored as they finish."""
        if not requests:
            return
        verb = VERB[type(requests[0])]
        if verb not in self.verbs:
            raise InputError(f"{self.name} cannot {verb}: this backend has only {', '.join(sorted(self.verbs))}")
        if not cache or (folder := self.cache_folder) is None:
            yield from self.compute(requests)
            return
        keys = self._filed(folder, requests)

        def spoiled(index: int, entry: Json) -> bool:
            return self._outdated(requests[index], entry)

        def compute(missing: list[int]) -> Outcomes:
            if len(missing) < len(keys) and self._keys(requests[:1]) != keys[:1]:  # the caller had a turn meanwhile
                raise BackendError(f"{self.name} changed in mid-run; run it again")
            return self.compute([requests[index] for index in missing])

        yield from through_cache(folder, keys, compute, _entry, partial(_restored, verb), spoiled)

    def missing(self, requests: Sequence[Request]) -> list[Request]:
        """Those that the cache cannot answer. Nothing is computed."""
        if (folder := self.cache_folder) is None:
            return list(requests)
        missing = []
        with closing(Cache(folder)) as store:
            for kind in dict.fromkeys(map(type, requests)):
                keys = self._filed(folder, own := [request for request in requests if type(request) is kind])
                stored = store.get(keys)
                pairs = zip(own, map(stored.get, keys), strict=True)
                missing += [request for request, entry in pairs if not entry or self._outdated(request, entry)]
        return missing

    def _filed(self, folder: Path, requests: Sequence[Request]) -> list[str]:
        """Their keys, under which the cache now has all that it holds for them."""
        keys = self._keys(requests)
        if former := as_first_capped(requests):  # a greedy reply that ended by itself is the same under a higher cap
            moves = dict(zip(self._keys([*former.values()]), (keys[index] for index in former), strict=True))
            copy_entries(folder, moves, lambda entry: entry["value"]["finish_reason"] == "stop")
        return keys

    def _outdated(self, request: Request, entry: Json) -> bool:
        return entry.get("edition", 1) != EDITION and self.spoiled(request, _restored(VERB[type(request)], entry).value)

    def _keys(self, requests: Sequence[Request]) -> list[str]:
        model = digest(self.identity())
        return [digest(model, VERB[type(request)], request) for request in requests]

    def _values(self, requests: Sequence[Request]) -> list[Any]:
        values: list[Any] = [None] * len(requests)
        with closing(self.stream(requests)) as outcomes:
            for outcome in outcomes:
                if outcome.status != "ok":
                    raise BackendError(f"{self.name}, request {outcome.index}: {outcome.error}")
                values[outcome.index] = outcome.value
        return values


def as_first_capped(requests: Sequence[Request]) -> dict[int, Request]:
    """By place, the greedy requests whose cap the first release had lower, as it made them."""
    return {
        index: replace(request, sampling=replace(request.sampling, max_tokens=cap))
        for index, request in enumerate(requests)
        if isinstance(request, GenerateRequest) and request.sampling.temperature == 0
        if (cap := RAISED_CAPS.get(request.sampling.max_tokens))
    }


def _entry(outcome: Outcome) -> Json:
    value = asdict(outcome.value) if isinstance(outcome.value, Reply | TokenScores) else outcome.value
    return {"value": value, "prompt_tokens": outcome.prompt_tokens, "edition": EDITION}


def _restored(verb: str, entry: Json) -> Outcome:
    value = entry["value"]
    if verb == "next_token":
        value = [None if part is None else float(part) for part in value]
    elif verb == "score":
        value = TokenScores(**value) if isinstance(value, dict) else float(value)
    elif (value := Reply(**value)).text == value.raw:  # it may hold marks that were unknown when it was stored
        parted = Reply.from_content(value.raw, reasoning=value.reasoning)
        value = replace(value, text=parted.text, reasoning=parted.reasoning)
    return Outcome(0, value=value, prompt_tokens=entry["prompt_tokens"])


def _prompt_list(prompts: Iterable[Prompt]) -> list[Prompt]:
    """A lone prompt or conversation counts as a list of one, not as its characters or turns."""
    listed: list[Any] = [prompts] if isinstance(prompts, str) else list(prompts)
    if listed and all(isinstance(turn, Mapping) for turn in listed):
        listed = [listed]
    for index, prompt in enumerate(listed):
        turns = isinstance(prompt, Sequence) and all(
            isinstance(t, Mapping) and {"role", "content"} <= t.keys() for t in prompt
        )
        if not (isinstance(prompt, str) or (turns and prompt)):
            raise InputError(f"prompt {index} is neither a text nor a list of messages with a role and a content")
    return listed
