"""A transformers model behind the verbs: which model it is, and its parts, each loaded when it is first needed."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from os import fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from toolkit.backends.base import EDITION, VERB, Backend, Value
from toolkit.backends.local import loading
from toolkit.backends.local.adapters import with_adapter
from toolkit.backends.local.chat import ChatOptions
from toolkit.backends.local.configs import DTYPES, context_length
from toolkit.backends.local.facts import Facts, read_facts
from toolkit.backends.local.faults import Faults
from toolkit.backends.local.notes import chat_notes, slow_note, unused_note, weight_notes
from toolkit.backends.local.once import once, unchanging
from toolkit.backends.local.sources import Source, tokenizer_fingerprint
from toolkit.backends.local.text import Codec
from toolkit.backends.local.tree import Ids
from toolkit.backends.local.verbs import generate, next_token, score, score_tokens
from toolkit.backends.local.weights import InMemory, Stored
from toolkit.core.cache import Cache, through_cache
from toolkit.core.checks import whole_number
from toolkit.core.errors import BackendError, InputError
from toolkit.core.files import PathLike
from toolkit.core.records import (
    GenerateRequest,
    Json,
    NextTokenRequest,
    Outcome,
    Outcomes,
    Reply,
    Request,
    Sampling,
    ScoreRequest,
    TokensRequest,
    digest,
)

if TYPE_CHECKING:
    from torch import Tensor, nn
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

    from toolkit.backends.local.engine import Engine


class Distributions(NamedTuple):
    """Row `i` of `logprobs` is the distribution of what follows `ids[start + i]` in text number `text`."""

    text: int
    ids: Ids
    start: int
    logprobs: Tensor


class LocalBackend(Backend):
    verbs = frozenset({"generate", "next_token", "score", "distributions"})
    default_sampling = Sampling(max_tokens=1024, temperature=0)
    _limit: int | None = None  # of the context, if the user set one
    _has_thought = False  # whether a reply has held a thought
    _seen: Json | None = None  # the identity that whatever is loaded belongs to
    _taken: Json | None = None  # the path that the engine last took, and the text of a note if it was slow

    def __init__(
        self,
        model: PathLike | PreTrainedModel,
        *,
        tokenizer: PreTrainedTokenizerBase | None = None,
        revision: str | None = None,
        adapter: PathLike | None = None,
        device: str | None = None,
        device_map: loading.DeviceMap | None = None,
        precision: str | None = None,
        context_limit: int | None = None,
        chat_template: str = "auto",
        thinking: bool | None = None,
        thinking_tokens: int | None = None,
        template_options: Mapping[str, object] | None = None,
        trust_remote_code: bool = False,
        name: str | None = None,
        cache: bool | PathLike = True,
    ) -> None:
        if precision not in (None, *DTYPES):
            raise InputError(f"precision must be one of {', '.join(DTYPES)}, not {precision!r}")
        if chat_template not in ("auto", "off"):
            raise InputError(f"chat_template must be auto or off, not {chat_template!r}")
        self.options = ChatOptions(thinking, thinking_tokens, template_options)
        self._limit = None if context_limit is None else whole_number("context_limit", context_limit, 1)
        tokenizer = None if tokenizer is None else loading.usable_tokenizer(tokenizer)
        self.weights: Stored | InMemory
        if isinstance(model, str) or hasattr(model, "__fspath__"):
            self.weights = Stored(fspath(model), revision, device, device_map, precision, trust_remote_code)
        elif revision or device_map:
            raise InputError(f"a model in memory has no {'revision' if revision else 'device_map'} to choose")
        else:
            self.weights = InMemory(model, tokenizer, device, precision)
        self.adapter = Source.find(fspath(adapter), "adapter_config.json") if adapter else None
        self._tokenizer, self.chat_template = tokenizer, chat_template
        super().__init__(name or self.weights.name + (f" + {fspath(adapter)}" if adapter else ""), cache=cache)

    def identity(self) -> Json:
        now = {
            **self.weights.identity(),
            "adapter": self.adapter and self.adapter.identity(),
            "precision": self.weights.precision,
            "chat_template": self.chat_template,
            **self.options.given(),
        }
        if self._limit:
            now["context_limit"] = self._limit
        if self._tokenizer is not None:
            now["tokenizer"] = once(tokenizer_fingerprint, self._tokenizer)
        outdated = self.adapter and isinstance(self.weights, InMemory) and self.undescribed()
        if now != self._seen or outdated:  # the files were overwritten, or the model in memory was changed
            self.close()
            self._seen, self._taken = now, None
        return now

    @property
    def cache_folder(self) -> Path | None:
        """None for as long as something that the identity cannot describe, such as a hook, bears on the results."""
        return None if self._cache_folder is None or self.undescribed() else self._cache_folder

    @cache_folder.setter
    def cache_folder(self, folder: Path | None) -> None:
        self._cache_folder = folder

    def undescribed(self) -> list[str]:
        return self.weights.undescribed(vars(self).get("module"))

    def provenance(self) -> Json:
        found = {"backend": "transformers", **super().provenance(), "device": self.weights.device, **self._dated()}
        placed = {"device_map": self.weights.device_map, "quantization": self._facts.quantization}
        return found | {name: value for name, value in placed.items() if value}

    def findings(self) -> Json:
        found: Json = {"thinks": (thinks := self._has_thought or self._facts.thinks)}
        if thinks is not False:
            found["thinking_budget"] = self.options.budget
        notes = chat_notes(self.options, self._facts.unread_options, thinks)
        if taken := self._path():
            found["engine_path"] = taken["path"]
            notes |= {"slow_path": taken["note"]} if taken["note"] else {}
        notes |= weight_notes(self.undescribed(), self.unused_tensors(), self._limit, self._facts.declared_limit)
        return found | ({"notes": [{"code": code, "text": text} for code, text in notes.items()]} if notes else {})

    def _path(self, taken: Json | None = None) -> Json | None:
        """The engine finds it; the cache remembers it for a run that loads no weights."""
        if self._taken and self._taken.get("hooked") and not self.undescribed():  # the hook is gone
            self._taken = None
        if self._taken and taken in (None, self._taken):
            return self._taken
        if self._seen and (folder := self.cache_folder):
            with closing(Cache(folder)) as store:
                key = digest(self._seen, "engine path")
                if taken:
                    store.put(key, taken)
                taken = taken or store.get([key]).get(key)
        self._taken = taken
        return taken

    def unused_tensors(self) -> list[str]:
        """The checkpoint's tensors that the model has no place for. Loading finds them; the cache remembers them."""
        loaded = getattr(vars(self).get("_plain"), "unused_tensors", None)
        if loaded == [] or not isinstance(self.weights, Stored) or not (folder := self.cache_folder):
            return loaded or []
        with closing(Cache(folder)) as store:
            key = digest(self.weights.identity(), "unused tensors")
            if loaded:
                store.put(key, loaded)
            return loaded or store.get([key]).get(key, [])

    def close(self) -> None:
        for loaded in ("_plain", "module", "_packing", "codec", "_config", "context_limit", "_faults", "_facts"):
            vars(self).pop(loaded, None)

    @cached_property
    def context_limit(self) -> int | None:  # type: ignore[override]
        return context_length(self._config, self._limit)

    @cached_property
    def _config(self) -> PreTrainedConfig:
        return self.weights.config()

    @property
    def lacks_template(self) -> bool:
        return self.chat_template == "auto" and not self._facts.templated

    def count_tokens(self, text: str) -> int:
        return len(self.codec.ids(text))

    def distributions(self, texts: Sequence[str | Ids]) -> Iterator[Distributions]:
        """Full next-token log-probabilities at every position of each text, in pieces, never stored.

        A text may be given as token ids. Any two models give the same pieces, in the same order, for the same ids.
        """
        self.identity()
        sequences = [self.codec.prompt(text, chat=False) if isinstance(text, str) else text for text in texts]
        for index, ids in enumerate(sequences):
            if refused := self.too_long(index, len(ids)):
                raise BackendError(f"{self.name}, text {index}: {refused.error}")
        if sequences:
            with self.engine() as engine:
                for index, start, logprobs in engine.distributions(sequences):
                    yield Distributions(index, sequences[index], start, logprobs)

    def compute(self, requests: Sequence[Request]) -> Outcomes:
        identity = self.identity()  # drops what is loaded if the weights have changed since
        if isinstance(requests[0], GenerateRequest):
            outcomes = generate(self, cast(Sequence[GenerateRequest], requests))
        elif isinstance(requests[0], TokensRequest):
            outcomes = score_tokens(self, cast(Sequence[TokensRequest], requests), ranked="distributions" in self.verbs)
        elif isinstance(requests[0], ScoreRequest):
            outcomes = score(self, cast(Sequence[ScoreRequest], requests))
        else:
            outcomes = next_token(self, cast(Sequence[NextTokenRequest], requests))
        return self._of_same_files(outcomes, identity) if isinstance(self.weights, Stored) else outcomes

    def _of_same_files(self, outcomes: Outcomes, identity: Json) -> Outcomes:
        """The files are read before the first result, and for every result if a device map may leave them on disk."""
        unchecked = True
        with closing(outcomes):
            for outcome in outcomes:
                if outcome.status == "ok" and (unchecked or self.weights.device_map):
                    if self.identity() != identity:
                        raise BackendError(f"the files of {self.name} changed while they were read; run it again")
                    unchecked = False
                yield outcome

    def stream(self, requests: Sequence[Request], *, cache: bool = True) -> Outcomes:
        with closing(super().stream(requests, cache=cache)) as outcomes:
            while True:
                with unchanging():  # until the caller has its next turn
                    if (outcome := next(outcomes, None)) is None:
                        return
                self._has_thought |= isinstance(outcome.value, Reply) and bool(outcome.value.reasoning)
                yield outcome

    def _values(self, requests: Sequence[Request]) -> list[Any]:
        with unchanging():
            return super()._values(requests)

    def _keys(self, requests: Sequence[Request]) -> list[str]:
        """What only a template reads is in the keys of only those requests that go through it."""
        identity, verb = self.identity(), VERB[type(requests[0])]
        chats = [getattr(request, "chat", False) for request in requests]
        bare = digest({name: value for name, value in identity.items() if name != "templates"})
        templated = digest(identity | self._dated()) if any(chats) else bare
        return [digest(templated if chat else bare, verb, one) for one, chat in zip(requests, chats, strict=True)]

    def _dated(self) -> Json:
        return {"template_date": date} if (date := self._facts.date) else {}

    @cached_property
    def _facts(self) -> Facts:
        """Stored too, so that a run from the cache need not import transformers to describe itself."""

        def compute(_: list[int]) -> Outcomes:
            yield Outcome(0, value=read_facts(self.codec, self._config)._asdict())

        if not (isinstance(self.weights, Stored) and (folder := self.cache_folder)):
            return read_facts(self.codec, self._config)
        [outcome] = through_cache(folder, [digest(self.identity(), "facts", EDITION, Facts._fields)], compute)
        return Facts(**outcome.value)

    def spoiled(self, request: Request, value: Value) -> bool:
        return self._faults.spoiled(request, value)

    @cached_property
    def _faults(self) -> Faults:
        return Faults(self, self.weights, self._config, own_decoding="distributions" in self.verbs)

    def too_long(self, index: int, tokens: int, room: int = 0) -> Outcome | None:
        if self.context_limit is None or tokens + room <= self.context_limit:
            return None
        fault = "leave no room for a reply in" if room else "do not fit"
        cause = f"{tokens} tokens {fault} the context of {self.context_limit}"
        return Outcome(index, "too_long", error=cause, prompt_tokens=tokens)

    def end_tokens(self) -> set[int]:
        """The tokens that end a reply."""
        own = getattr(self.weights.generation_config(), "eos_token_id", None)
        ends = [self.codec.tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])]
        return {token for token in ends if token is not None}

    @cached_property
    def codec(self) -> Codec:
        tokenizer = self.weights.tokenizer() if self._tokenizer is None else self._tokenizer
        return Codec(tokenizer, self.chat_template, self.options)

    @cached_property
    def _plain(self) -> PreTrainedModel:
        """The model without `adapter`. While it is held, other backends on the same weights share them."""
        return self.weights.model()

    @cached_property
    def module(self) -> nn.Module:
        plain = self._plain
        if unused := self.unused_tensors():
            warnings.warn(f"{self.name}: {unused_note(unused)}", stacklevel=2)
        return with_adapter(plain, self.adapter) if self.adapter else plain

    @contextmanager
    def engine(self) -> Iterator[Engine]:
        from toolkit.backends.local.network import HOOKED, Network, Packing
        from toolkit.backends.local.recurrent import engine_for, packing

        network = Network(self.module, switched_off=self.weights.foreign_layers())
        hooked = network.hooked
        if "_packing" not in vars(self) and not hooked:
            self._packing = packing(network)
        engine = engine_for(network, found := Packing(reason=HOOKED) if hooked else self._packing)
        note = slow_note(found.reason, found.length)
        slow = {"path": found.path, "note": note, "hooked": hooked}
        if self._taken != slow:  # the note of a request that was too long stays
            self._path(slow | {"note": None} if found.length else slow)
        try:
            yield engine
        except FloatingPointError:
            precision = self.weights.precision
            advice = (
                "its weights may be damaged, since no dtype is wider" if precision == "f32" else "try a wider dtype"
            )
            raise BackendError(
                f"{self.name} gave NaN or infinite logits in {precision}; {advice} (precision='f32')"
            ) from None
        finally:
            if engine.outgrown:
                self._taken = slow
