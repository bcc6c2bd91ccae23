"""What a calibration or an adapter must know of its model. It looks inside a local backend, and loads no weights."""

from collections.abc import Sequence
from itertools import pairwise, starmap
from pathlib import Path

from toolkit.backends import Backend
from toolkit.backends.adapter_files import SIDECAR, Sidecar, read_sidecar, weights_mark
from toolkit.backends.local import LocalBackend
from toolkit.core.records import Json, digest
from toolkit.decisions.readout import Readout


def describe(model: Backend, solver: Readout) -> Json:
    """Its names and settings, and `marks`, which tell these weights and this adapter from others of the same name."""
    identity = model.identity()
    name, adapter, adapter_mark, template = model.name, None, None, "applied"  # a server applies its own template
    if isinstance(model, LocalBackend):
        name = model.weights.name
        template = "applied" if model.codec.templated else "off" if identity["chat_template"] == "off" else "absent"
        if model.adapter:
            given = model.name.removeprefix(f"{name} + ")
            adapter = given if given != model.name else model.adapter.location
            adapter_mark = digest(identity["adapter"])
        elif model.weights.wrapped:
            adapter, adapter_mark = "(in memory)", digest(identity["fingerprint"])
    served = [
        {key: value for key, value in one.items() if key != "context_limit"} for one in identity.get("models", [])
    ]
    options = {key: identity[key] for key in ("template_options", "extra_body") if identity.get(key)}
    return {
        "model": name,
        "revision": identity.get("revision"),
        "adapter": adapter,
        "chat_template": template,
        "precision": identity.get("precision"),
        "permutations": solver.permutations,
        **solver.describe(),
        "marks": {
            "weights": f"server:{digest(served)}" if served else weights_mark(model),
            "adapter": adapter_mark,
            **({"options": digest(options)} if options else {}),
        },
    }


def tuning_of(model: Backend) -> Sidecar | None:
    """What the model's adapter says of its tuning, if it has a sidecar."""
    source = model.adapter if isinstance(model, LocalBackend) else None
    sidecar = source and Path(source.location) / SIDECAR
    return read_sidecar(sidecar) if sidecar and sidecar.is_file() else None


def repeated_tokens(model: Backend, prompts: Sequence[str], *, chat: bool, whole: bool) -> int:
    """The prompts' tokens that are not run again: with `whole` all, else the prefix common to every prompt.

    A server does not say what it shares.
    """
    if not isinstance(model, LocalBackend):
        return 0
    from toolkit.backends.local.tree import common_prefix

    ordered = sorted((model.codec.prompt(prompt, chat) for prompt in prompts), key=lambda ids: ids.tobytes())
    shared = list(starmap(common_prefix, pairwise(ordered)))
    return sum(shared) if whole else len(shared) * min(shared, default=0)
