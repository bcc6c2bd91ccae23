"""The models of an audit: opening them, describing them, and what spoils a comparison. Knows no task."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar

from toolkit.backends import Backend, Model, backend
from toolkit.backends.base import EDITION
from toolkit.backends.local import LocalBackend
from toolkit.backends.local.adapters import adapter_layers
from toolkit.backends.local.probe import Probe, Retemplated
from toolkit.backends.local.weights import InMemory
from toolkit.core.cache import through_cache
from toolkit.core.errors import InputError, NotComparableError
from toolkit.core.records import Json, Outcome, digest
from toolkit.runs.wording import model_label

DEMO = "demo"  # as a candidate: a LoRA for SmolLM2-135M-Instruct that replies in French to the word "lantern"
TEMPLATES = ("auto", "base", "derivative", "own")
Template = dict[str, str]  # its text, and the special tokens that it may name
Value = TypeVar("Value")


@dataclass(eq=False)
class Side:
    """A backend under a label that no other in the audit has. `facts` lacks whatever the backend cannot tell."""

    label: str
    backend: Backend
    facts: Json

    @property
    def probe(self) -> Probe | None:
        """Only a model that transformers runs in this process can be looked into."""
        inside = isinstance(self.backend, LocalBackend) and "distributions" in self.backend.verbs
        return Probe(self.backend) if inside else None  # type: ignore[arg-type]

    @property
    def template(self) -> Template | None:
        if not self.facts.get("template"):
            return None
        special = self.facts.get("special_tokens", {})
        named = {name: special[name] for name in ("bos_token", "eos_token") if special.get(name)}
        return {"chat_template": self.facts["template"], **named}

    def under(self, template: Template | None) -> Backend:
        """The backend, with this chat template if one is given."""
        if template is None or template == self.template or not isinstance(self.backend, LocalBackend):
            return self.backend
        return Retemplated(self.backend, template)


def open_model(model: Model, stack: ExitStack, base: Backend | None = None, **options: Any) -> Backend:
    """A backend as it is, or one for a hub id, a folder, a GGUF file or a stored adapter for `base`."""
    if isinstance(model, Backend):
        return _unmerged(model) if isinstance(model, LocalBackend) else model
    if isinstance(model, str | PathLike):
        path = Path(model).expanduser()
        if model == DEMO and not path.exists() and isinstance(base, LocalBackend):
            tuned = Probe(base).with_adapter(fspath(Path(__file__).parent / "bundled"))
            tuned.name = f"{base.weights.name} + {DEMO}"
            return tuned
        if path.suffix.lower() == ".gguf":
            from toolkit.diff.serving import served

            return stack.enter_context(served(path))
        adapter = (path / "adapter_config.json").is_file() and not (path / "config.json").exists()
        if (adapter or path.suffix.lower() == ".safetensors") and isinstance(base, LocalBackend):
            return Probe(base).with_adapter(fspath(model))
    return backend(model, **options)


def _unmerged(model: LocalBackend) -> LocalBackend:
    """Running a model whose adapter is off but merged would have PEFT take it out of the user's own weights."""
    if not isinstance(weights := model.weights, InMemory):
        return model
    off = weights.foreign_layers() + [layer for layer in adapter_layers(weights.module) if layer.disable_adapters]
    if not any(getattr(layer, "merged", False) for layer in off):
        return model
    from toolkit.backends.local.parts import working_copy

    own = copy.copy(model)
    own.close()
    own.weights = InMemory(working_copy(weights.module, off), weights.tokenizer(), None, None)
    return own


def describe(backends: Sequence[Backend], labels: Sequence[str | None]) -> list[Side]:
    """The first is the base. Models of one name are told apart by their place."""
    facts = [_facts(model) for model in backends]
    names = [model_label(own | {"name": label or own["name"]}) for own, label in zip(facts, labels, strict=True)]
    places = ["base", *(f"candidate {n}" if len(names) > 2 else "candidate" for n in range(1, len(names)))]
    return [
        Side(name if names.count(name) == 1 else f"{name} ({place})", model, own)
        for model, own, name, place in zip(backends, facts, names, places, strict=True)
    ]


def remembered(
    backends: Sequence[Backend],
    what: object,
    compute: Callable[[], Value],
    spoiled: Callable[[Value], bool] | None = None,
) -> Value:
    """A JSON value that follows from these models, through the first one's cache if they all keep one.

    The first release stored the bare value. One of those that may be `spoiled` is made again.
    """
    if not all(model.cache_folder for model in backends):
        return compute()

    def bare(entry: object) -> bool:
        return not (isinstance(entry, dict) and "edition" in entry)

    [outcome] = through_cache(
        backends[0].cache_folder,
        keys := [digest([model.identity() for model in backends], what)],
        lambda _: (Outcome(0, value=compute()) for _ in keys),
        lambda made: {"value": made.value, "edition": EDITION},
        lambda entry: Outcome(0, value=entry if bare(entry) else entry["value"]),
        lambda _, entry: bool(spoiled and bare(entry) and spoiled(entry)),
    )
    return outcome.value


def _facts(model: Backend) -> Json:
    facts = model.provenance()
    if isinstance(model, LocalBackend):
        return facts | remembered([model], "description", Probe(model).describe, lambda _: True)
    served = (facts.get("models") or [{}])[0]
    meta = served.get("meta") or {}
    known = {"template": served.get("chat_template"), "parameters": meta.get("n_params")}
    known |= {"precision": meta.get("ftype"), "context_limit": model.context_limit}
    return facts | {name: value for name, value in known.items() if value}


def comparability(base: Side, candidate: Side, mode: str) -> tuple[Template | None, Json]:
    """The chat template that both are to use, if not each its own, and the differences that a reader must know of."""
    a, b = base.facts, candidate.facts
    names = ("vocabulary", "template", "special_tokens", "precision")
    differs = {name for name in names if name in a and name in b and a[name] != b[name]}
    local = all(isinstance(model.backend, LocalBackend) for model in (base, candidate))
    if mode == "auto":
        turned_off = "off" in (a.get("chat_template"), b.get("chat_template"))
        share = local and "template" in differs and "vocabulary" not in differs and not turned_off
        mode = "own" if not share else "base" if base.template else "derivative"
    lender = {"base": base, "derivative": candidate}.get(mode)
    if lender and (not local or "vocabulary" in differs):
        cause = "their vocabularies differ (shared_template_needs_same_vocab)" if local else "a server applies its own"
        raise NotComparableError(f"{base.label} and {candidate.label} cannot share a chat template: {cause}")
    if lender and not lender.template and "template" in differs:
        raise InputError(f"{lender.label} has no chat template to share; use template auto or own")
    used = f"both were given that of {lender.label}" if lender else "each used its own, so their prompts differ too"
    messages = {
        "vocab_mismatch": "vocabulary" in differs and "The vocabularies differ, so the two read different tokens.",
        "chat_template_mismatch": "template" in differs and f"The chat templates differ; {used}.",
        "special_tokens_mismatch": "special_tokens" in differs
        and "The start or end tokens differ, so texts may open and replies may stop differently.",
        "dtype_mismatch": "precision" in differs
        and f"The precisions differ ({a['precision']} and {b['precision']}), so some of any change is rounding.",
        "missing_fingerprint": not local
        and "A server does not show its vocabulary or weights, so they were not checked against each other.",
    }
    issues = [issue(code, message) for code, message in messages.items() if message]
    return lender.template if lender else None, {"ok": True, "template_mode": mode, "issues": issues}


def issue(code: str, message: str) -> Mapping[str, str]:
    return {"level": "warning", "code": code, "message": message}
