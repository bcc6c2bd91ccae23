"""Adapters as files: a PEFT folder or ster's single file, and the sidecar that says whose it is. Loads no model."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field, ValidationError

from toolkit.backends.base import Backend
from toolkit.core.cache import cache_folder
from toolkit.core.errors import InputError, MissingFileError
from toolkit.core.files import PathLike, read_json, write_atomically
from toolkit.core.records import digest

if TYPE_CHECKING:
    from torch import Tensor

SIDECAR = "identity.json"  # inside a PEFT folder
WEIGHTS = "adapter_model.safetensors"
SCHEMA_VERSION = 2  # one that is tuned as ster tunes, on letters without shots, is still of version 1
MODULES = {
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "output": "self_attn.o_proj",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}


class Sidecar(BaseModel):
    """ster's keys, then ours: `weights` is a `weights_mark`, and `modules` places tensors where MODULES does not."""

    schema_version: int
    product: str
    kind: str = "adapter"
    model: str
    model_revision: str | None = None
    rank: Annotated[int, Field(gt=0)]
    alpha: Annotated[float, Field(gt=0, lt=math.inf)]
    targets: Annotated[list[str], Field(min_length=1)]
    layers: Annotated[list[int], Field(min_length=1)]
    hidden_size: int
    weights: str | None = None
    modules: dict[str, str] = {}
    seen: list[str] = []  # hashes of the states it was tuned on
    readout: str = "letters"


def resolve_adapter(adapter: PathLike, model_name: str, base: Callable[[], Backend] | None = None) -> str:
    """The PEFT folder or hub id to load for `adapter`, unless it was made for another model.

    `base` gives the local backend without the adapter, to compare weights and width as well as names.
    """
    path = Path(adapter).expanduser()
    single = path.suffix.lower() == ".safetensors" and not path.is_dir()
    if single and not path.is_file():
        raise MissingFileError(f"adapter {path}: no such file")
    if single and path.name == WEIGHTS and (path.parent / "adapter_config.json").is_file():
        return resolve_adapter(path.parent, model_name, base)
    if not single and not (path / SIDECAR).is_file():
        _check_peft_base(path, model_name)
        return os.fspath(adapter)
    sidecar = read_sidecar(path.with_suffix(".json") if single else path / SIDECAR)
    refusal = f"adapter {path} was trained for model '{sidecar.model}', not '{model_name}'"
    if not may_be_same(sidecar.model, model_name):
        raise InputError(refusal)
    model = base() if base else None
    if fault := other_model(sidecar.model, sidecar.weights, model_name, weights_mark(model) if model else None):
        raise InputError(f"{refusal}: {fault}")
    weights = getattr(model, "weights", None)
    if weights and single and (width := weights.config().get_text_config().hidden_size) != sidecar.hidden_size:
        raise InputError(f"adapter {path} is for a model of width {sidecar.hidden_size}, and {model_name} has {width}")
    trained, loaded = sidecar.model_revision or "", model.identity().get("revision") if model else None
    if loaded and re.fullmatch("[0-9a-f]{7,40}", trained) and not loaded.startswith(trained):
        warnings.warn(f"adapter {path} was trained for revision {trained} of {model_name}, not {loaded}", stacklevel=3)
    return str(_converted(path, sidecar) if single else path)


def read_sidecar(path: Path) -> Sidecar:
    if not path.is_file():
        raise MissingFileError(f"the adapter's identity sidecar {path} is missing")
    try:
        sidecar = Sidecar.model_validate(read_json(path))
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{path} is no adapter sidecar: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    for key, known in [
        ("product", ("ster", "evalbook")),
        ("schema_version", (1, SCHEMA_VERSION)),
        ("kind", ("adapter",)),
    ]:
        if (found := getattr(sidecar, key)) not in known:
            raise InputError(f"{path} has {key} {found!r}; evalbook loads {' or '.join(map(repr, known))}")
    if unknown := sorted(set(sidecar.targets) - set(MODULES)):
        raise InputError(f"{path} has the target {unknown[0]!r}, which is not one of {', '.join(MODULES)}")
    return sidecar


def weights_mark(model: Backend) -> str | None:
    """`kind:hash` of a local backend's weights, without its adapter. Only marks of one kind can be compared."""
    identity = model.identity()
    if "fingerprint" not in identity or not hasattr(model, "weights"):
        return None
    kind = "folder" if hasattr(model.weights, "source") else f"memory-{identity['precision']}"
    return f"{kind}:{identity['fingerprint']}"


def may_be_same(first: str, second: str) -> bool:
    """Whether two names can mean one model. A folder keeps its own name when it is moved."""
    return Path(first).name == Path(second).name or _place(first) == _place(second)


def other_model(name: str, mark: str | None, loaded: str, loaded_mark: str | None) -> str | None:
    """Why the model that a file records is not the loaded one, or None if it is."""
    if may_be_same(name, loaded) and mark and loaded_mark and mark.split(":")[0] == loaded_mark.split(":")[0]:
        return None if mark == loaded_mark else "its weights are not the same"
    return None if _place(name) == _place(loaded) else "the names differ"


def write_peft(folder: Path, tensors: Mapping[str, Tensor], sidecar: Mapping[str, object]) -> None:
    """`tensors` are named `<module>.lora_A.weight` and so on, by the module's place in the base model."""
    from safetensors.torch import save

    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": sidecar["model"],
        "r": sidecar["rank"],
        "lora_alpha": sidecar["alpha"],
        "target_modules": sorted({name.rsplit(".", 2)[0] for name in tensors}),
        "fan_in_fan_out": sidecar.get("transposed", False),
        "inference_mode": True,
    }
    named = {f"base_model.model.{name}": tensor.contiguous() for name, tensor in tensors.items()}
    write_atomically(folder / WEIGHTS, save(named, {"format": "pt"}))
    write_atomically(folder / SIDECAR, json.dumps(sidecar, indent=1))
    write_atomically(folder / "adapter_config.json", json.dumps(config, indent=1))


def ster_module(slot: str) -> str:
    """Where `layers.3.query` is in a model laid out as Llama is."""
    _, layer, target = slot.split(".")
    return f"model.layers.{layer}.{MODULES[target]}"


def _place(name: str) -> str:
    return os.path.realpath(Path(name).expanduser())


def _check_peft_base(folder: Path, model_name: str) -> None:
    """PEFT's own record is only a name, and often of a folder that is gone; then it can but raise a doubt."""
    file = folder / "adapter_config.json"
    config = read_json(file) if file.is_file() else None
    named = config.get("base_model_name_or_path") if isinstance(config, dict) else None
    if not named or not isinstance(named, str) or may_be_same(named, model_name):
        return
    words = f"adapter {folder} was trained for model '{named}', not '{model_name}'"
    folders = [Path(name).expanduser().is_dir() for name in (named, model_name)]
    on_hub = [bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) for name in (named, model_name)]
    if all(folders) or (all(on_hub) and not any(folders)):
        raise InputError(f"{words}; if they are one model, correct base_model_name_or_path in {file}")
    warnings.warn(f"{words}; check that they are one model", stacklevel=4)


def _converted(path: Path, sidecar: Sidecar) -> Path:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        stored = load_file(path)
    except (SafetensorError, OSError) as error:
        raise InputError(f"cannot read adapter {path}: {error}") from error
    slots = list(sidecar.modules) or [f"layers.{i}.{target}" for i in sidecar.layers for target in sidecar.targets]
    wanted = {
        f"{slot}.{half}": f"{sidecar.modules.get(slot) or ster_module(slot)}.lora_{half.upper()}.weight"
        for slot in slots
        for half in "ab"
    }
    shapes = {name: tensor.shape[:: 1 if name.endswith(".a") else -1] for name, tensor in stored.items()}
    for fault, names in [
        ("is absent", wanted.keys() - stored.keys()),
        ("is not among the sidecar's layers and targets", stored.keys() - wanted.keys()),
        (f"is not a matrix of rank {sidecar.rank}", {n for n, s in shapes.items() if s[:-1] != (sidecar.rank,)}),
        ("is not finite", {name for name, tensor in stored.items() if not tensor.isfinite().all()}),
    ]:
        if names:
            raise InputError(f"adapter {path} would not be fully applied: tensor {min(names)} {fault}")
    described = read_json(path.with_suffix(".json"))
    folder = (
        Path(cache_folder(True) or "")
        / "adapters"
        / digest(hashlib.sha256(path.read_bytes()).hexdigest(), described)[:32]
    )
    if not (folder / "adapter_config.json").is_file():  # the last file to be written
        write_peft(folder, {wanted[name]: tensor for name, tensor in stored.items()}, described)
    return folder
