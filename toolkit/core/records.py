"""The records and protocols that pass between layers. Knows nothing of any of them."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, field, replace
from decimal import Decimal
from numbers import Integral, Real
from string import ascii_uppercase
from typing import Any, Literal, Protocol, TypedDict, Unpack

from toolkit.core.errors import GraderError, InputError
from toolkit.core.origin import Loaded, Origin
from toolkit.core.thinking import split_reasoning

LETTERS = ascii_uppercase
STATUSES = ("ok", "no_answer", "cut_off", "too_long", "error")
FAILURES = ("too_long", "error")  # not the model's answers: they stay out of every accuracy
CHAT_OPTIONS = ("thinking", "thinking_tokens", "template_options", "extra_body")  # keywords of a backend

Json = dict[str, Any]  # an object whose keys are free, or another program's
Prompt = str | Sequence[Mapping[str, str]]  # one user turn, or messages with a role and a content


@dataclass(frozen=True)
class Item(Loaded):
    """One question. It remembers the task that loaded it, so a filtered list of items is still that task.

    Args:
        id: Pairs the item between runs.
        question: Its text.
        answer: The gold answer; for an item with options, the right one's letter.
        choices: The options' texts.
        metadata: Any other columns, for prompts, graders and metrics.
        origin: Set by loading.

    Example:
        >>> tk.Item("q1", "Which is larger?", "B", ("2", "3"))
    """

    id: str
    question: str
    answer: str
    choices: tuple[str, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    _: KW_ONLY
    origin: InitVar[Origin | None] = None  # no field: `replace` carries it on, and `==` and `asdict` pass over it

    def __post_init__(self, origin: Origin | None) -> None:
        """Items are also built by hand, with a number as the id or a list of options."""
        for name in ("id", "answer"):
            if isinstance(getattr(self, name), Integral):
                object.__setattr__(self, name, str(getattr(self, name)))
        object.__setattr__(self, "choices", () if self.choices is None else tuple(self.choices))
        object.__setattr__(self, "metadata", self.metadata or {})
        object.__setattr__(self, "_origin", origin)

    @property
    def data(self) -> Json:
        """The fields that are filled and the metadata, as one dict."""
        own = {"question": self.question, "answer": self.answer, "choices": list(self.choices)}
        return {name: value for name, value in own.items() if value} | dict(self.metadata)


Item.origin = property(lambda item: getattr(item, "_origin", None))  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Verdict:
    """A graded reply.

    Args:
        correct: True or False, or a number as the reply's `score`.
        extracted: The answer that the reply gives; None if it gives none.
        log: How that was found. It goes into the row.

    Example:
        >>> tk.Verdict(0.5, "Paris, or Lyon").score
    """

    correct: bool | float
    extracted: str | None
    log: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def score(self) -> float:
        """1 for right, 0 for wrong, or the number that was given. Anything else raises GraderError."""
        value = self.correct.item() if hasattr(self.correct, "item") else self.correct  # NumPy's and torch's scalars
        if not (isinstance(value, Real | Decimal) and math.isfinite(value)):
            raise GraderError(f"{self.correct!r:.80} is neither True, False nor a finite number")
        return float(value)

    def __bool__(self) -> bool:
        return self.score == 1


class ReplyDetails(TypedDict, total=False):
    finish_reason: str | None
    tokens: int | None
    prompt_tokens: int | None
    seconds: float | None
    tokens_per_second: float | None
    server: str | None
    reasoning_tokens: int | None


@dataclass(frozen=True)
class Reply:
    """What a model wrote. Whatever is unknown is None.

    Args:
        text: The answer, without the reasoning.
        reasoning: The thought that came before it.
        finish_reason: "stop", or "length" for a reply that was cut off.
        tokens, prompt_tokens: The lengths of all that was written, and of the prompt.
        seconds, tokens_per_second: A server's own timings.
        server: The label of the server that answered.
        raw: The content as it came, with any thought in it, and the mark by which the template opened one.
        reasoning_tokens: How many of `tokens` came before the answer.

    Example:
        >>> tk.backends.Reply("Paris", finish_reason="stop")
    """

    text: str
    reasoning: str | None = None
    finish_reason: str | None = None
    tokens: int | None = None
    prompt_tokens: int | None = None
    seconds: float | None = None
    tokens_per_second: float | None = None
    server: str | None = None
    raw: str = field(default="", repr=False)
    reasoning_tokens: int | None = None

    @classmethod
    def from_content(cls, content: str, *, reasoning: str | None = None, **details: Unpack[ReplyDetails]) -> Reply:
        """A reply whose answer and reasoning are parted.

        Args:
            content: What the model wrote, with or without a thought in it.
            reasoning: A thought that came apart from the content.
            details: Any other field of Reply, such as `finish_reason`.

        Returns:
            The Reply, with `content` as its `raw`.

        Example:
            >>> tk.backends.Reply.from_content("<think>2 + 2</think>4").text
        """
        # JSON can carry half a surrogate pair, which no table or file can hold.
        content, reasoning = (part.encode(errors="replace").decode() for part in (content, reasoning or ""))
        text, inline = split_reasoning(content)
        return cls(text, "\n".join(filter(None, [reasoning, inline])) or None, raw=content, **details)


@dataclass(frozen=True)
class Sampling:
    """Settings for generation. None leaves a setting to the backend, and is never sent to a server."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    stop: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.max_tokens == -1:  # llama.cpp's spelling of "no cap"
            object.__setattr__(self, "max_tokens", None)
        object.__setattr__(self, "stop", (self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ()))
        if not all(isinstance(text, str) and text for text in self.stop):
            raise InputError(f"stop must hold texts that are not empty, not {self.stop!r}")
        for name, kind, low, high, words in [
            ("max_tokens", int, 1, math.inf, "a whole number from 1, or -1 for no cap"),
            ("temperature", float, 0, math.inf, "a number from 0"),
            ("top_k", int, -1, math.inf, "a whole number (0 turns it off)"),
            ("top_p", float, 0, 1, "between 0 and 1"),
            ("min_p", float, 0, 1, "between 0 and 1"),
        ]:
            if (value := getattr(self, name)) is None:
                continue
            if not (isinstance(value, Integral if kind is int else Real) and low <= float(value) <= high):
                raise InputError(f"{name} must be {words}, not {value!r}")
            object.__setattr__(self, name, kind(value))  # so that 0 and 0.0 are one cache key

    def over(self, defaults: Sampling) -> Sampling:
        """These settings, with the unset ones taken from `defaults`."""
        filtered = any(value is not None for value in (self.top_k, self.top_p, self.min_p))
        if filtered and defaults.temperature == 0:  # a filter asks for sampling
            defaults = replace(defaults, temperature=1.0)
        return replace(defaults, **self.given())

    def given(self) -> Json:
        """The settings that were set."""
        return {name: value for name, value in vars(self).items() if value not in (None, ())}


@dataclass(frozen=True)
class GenerateRequest:
    """One sample. `seed` drives a local model's draws and keeps repeats apart in the cache; no server sees it."""

    prompt: Prompt
    sampling: Sampling = Sampling()
    seed: int = 0
    chat: bool = True


@dataclass(frozen=True)
class ScoreRequest:
    """The summed log-probability of `continuation` after `context`, both taken as they are."""

    context: str
    continuation: str

    def __post_init__(self) -> None:
        if not (isinstance(self.context, str) and isinstance(self.continuation, str)):
            raise InputError("a context and its continuation must both be texts")
        if not self.continuation:
            raise InputError("an empty continuation cannot be scored")


@dataclass(frozen=True)
class TokensRequest(ScoreRequest):
    """For a model that runs here: the texts as `ids`, of which the last `scored` are the continuation.

    The model reads all but the last id. The outcome's value is a TokenScores.
    """

    ids: tuple[int, ...]
    scored: int


@dataclass(frozen=True)
class TokenScores:
    """Each scored token's log-probability. `greedy` is whether each was the likeliest; None if the model cannot say."""

    logprobs: list[float]
    greedy: bool | None


@dataclass(frozen=True)
class NextTokenRequest:
    """For each candidate, the log-probability that it is the next token, with or without a space before it."""

    prompt: Prompt
    candidates: tuple[str, ...]
    chat: bool = True


Request = GenerateRequest | ScoreRequest | NextTokenRequest


@dataclass(frozen=True)
class Outcome:
    """How one request ended.

    Args:
        index: The request's place in the list that was asked.
        status: "ok", "too_long" or "error".
        value: A Reply, a float, or a list with a log-probability per candidate (None for one that a server left out
            of its top log-probabilities). None on a failure.
        error: The cause of a failure.
        prompt_tokens: The prompt's length, where known.
        cached: Whether it came from the cache.

    Example:
        >>> tk.backends.Outcome(0, value=tk.backends.Reply("Paris"))
    """

    index: int
    status: Literal["ok", "too_long", "error"] = "ok"
    value: Any = None
    error: str | None = None
    prompt_tokens: int | None = None
    cached: bool = False


class Generates(Protocol):
    """All that an LLM grader needs of a model."""

    def generate(self, prompts: Sequence[Prompt], *, max_tokens: int | None, temperature: float) -> list[Reply]: ...


class Grader(Protocol):
    """Reply and item in, verdict out. Raises when it cannot grade."""

    extracts: bool  # whether `Verdict.extracted` is a normalised answer that repeats can vote on
    threads: int  # calls worth making side by side; 0 grades in the caller's thread

    @property
    def description(self) -> Mapping[str, Any]:
        """For provenance: {"type": "rules", "kind": "number"}"""

    def __call__(self, reply: str, item: Item) -> Verdict: ...


Outcomes = Generator[Outcome, None, None]


def as_messages(prompt: Prompt) -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else [dict(turn) for turn in prompt]


def digest(*parts: object) -> str:
    """SHA-256 of JSON values and records, the same in every process."""
    text = json.dumps(
        parts, sort_keys=True, default=lambda part: dict(part) if isinstance(part, Mapping) else vars(part)
    )
    return hashlib.sha256(text.encode()).hexdigest()


def sample_seed(seed: int, item: str, sample: int) -> int:
    """The seed of one sample. It ignores order and batch, so resuming or regrouping a run changes no draw."""
    return int(digest(int(seed), item, int(sample))[:15], 16)
