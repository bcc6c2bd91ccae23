"""Forward passes of a transformers model, plain or packed, that leave it as it was found. Knows nothing of requests."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Cache

from toolkit.backends.local.attention import NAME, Batch, Call, Prefill, UnpackableError, current
from toolkit.backends.local.configs import not_causal, rotation_changes
from toolkit.backends.local.hooks import ONE_PASS, foreign_hooks
from toolkit.backends.local.memory import keep_freed_memory
from toolkit.backends.local.projections import Projections
from toolkit.backends.local.tree import Ids, Tree
from toolkit.core.stopping import check_stop

Numbers = Ids | Sequence[int]
PROBE_TOLERANCE = {torch.float32: 1e-3}  # in standard deviations of the logits; rounding alone stays far below it
ATTENTION = frozenset({"full_attention", "sliding_attention"})
HOOKED = "a hook among its layers may count on the shapes of one sequence"


class Packing(NamedTuple):
    """How a model's sequences can share passes."""

    length: float = 0  # of the longest sequence that can be packed
    bytes_per_token: int = 0  # of keys and values
    reason: str = ""  # why a longer one cannot
    state_bytes: int = 0  # of one sequence's recurrent and convolutional states
    stepped: float = 0  # up to how many tokens go on from such states one at a time
    pads: bool = False  # whether the states are all of convolutions, and so can be read from a padded row

    @property
    def resumes(self) -> bool:
        """Whether a pass of more than one token can start from a state."""
        return self.stepped < inf

    @property
    def path(self) -> str:
        return "plain" if not self.length else "recurrent" if self.state_bytes else "packed"


class Network:
    """A causal language model."""

    def __init__(self, model: nn.Module, *, switched_off: Sequence[nn.Module] = ()) -> None:
        self.model = model
        self.core = model.get_base_model() if hasattr(model, "get_base_model") else model
        self.config = self.core.config.get_text_config()
        embeddings = self.core.get_input_embeddings().weight
        self.device, self.dtype, self.vocabulary = input_device(self.core), embeddings.dtype, len(embeddings)
        self.rotation, self.rotation_changes_after = rotation_changes(self.config)
        self._spread = len(set(getattr(self.core, "hf_device_map", {}).values())) > 1
        self._switched_off = switched_off
        arguments = inspect.signature(self.core.forward).parameters
        self.trims_logits = "logits_to_keep" in arguments
        self._cache_argument = next(
            (name for name in ("cache", "cache_params") if name in arguments), "past_key_values"
        )
        keep_freed_memory()
        with ONE_PASS:
            self._training = [module for module in model.modules() if module.training]
            self.projections = Projections(model)

    def plain(self, ids: Ids, positions: Ids) -> Tensor:
        """The logits at some positions of one sequence, by the model's own attention."""
        with self.borrowed():
            self.forget_length(len(ids))
            return self._logits(ids, positions)

    def forget_length(self, length: int) -> None:
        """Dynamic rotary scaling keeps the frequencies of the longest sequence so far, until it meets a short one."""
        if self.rotation == "dynamic" and length >= self.rotation_changes_after:
            self._logits([0], [0])

    @property
    def hooked(self) -> bool:
        """Whether a hook sits among the layers. It may count on the shapes of one sequence, as steering often does."""
        ends = (self.core.get_input_embeddings(), self.core.get_output_embeddings())
        return any(self.model.get_submodule(name) not in ends for name in foreign_hooks(self.model))

    def packed(self, step: Prefill | Batch, ids: Numbers, positions: Numbers, wanted: Numbers) -> Tensor:
        """The logits at the `wanted` ones of some tokens that belong to many sequences."""
        with self._attending(step):
            return self._logits(ids, wanted, position_ids=self._tensor(positions)[None])

    def rows(self, step: Prefill | Batch, cache: Cache, ids: Ids, positions: Ids, wanted: Numbers | None) -> Tensor:
        """The same for rows of one length, which go on from the states in `cache`. `wanted` counts row after row."""

        def pick(_: nn.Module, given: tuple[Tensor, ...]) -> Tensor:
            return given[0].flatten(0, 1)[None, slice(None) if wanted is None else torch.as_tensor(wanted)]

        inputs = {"input_ids": self._tensor(ids), "position_ids": self._tensor(positions), self._cache_argument: cache}
        # logits_to_keep would take the same columns of every row.
        with self._attending(step), self.core.get_output_embeddings().register_forward_pre_hook(pick, prepend=True):
            return self.model(use_cache=True, **inputs).logits[0].float()

    @contextmanager
    def _attending(self, step: Prefill | Batch) -> Iterator[None]:
        with self.borrowed():
            own = self.config._attn_implementation
            # transformers' own sdpa path leaves soft-capping out, and we give the numbers of the model as loaded.
            self.call = Call(step, softcaps=own != "sdpa", forms=[])
            token = current.set(self.call)
            self.config._attn_implementation_internal = NAME
            try:
                yield
            finally:
                self.config._attn_implementation_internal = own
                current.reset(token)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Inference settings for one pass. They are put back at once, since the model may be the user's own object."""
        check_stop()
        ONE_PASS.acquire()
        try:
            for module in self._training:
                module.training = False
            for module in self._switched_off:
                module._disable_adapters = True
            for module, forward in self.projections.forwards.items():
                vars(module)["forward"] = forward
            with torch.no_grad():
                yield
                self.projections.after_pass()
        finally:
            for module in self._training:
                module.training = True
            for module in self._switched_off:
                module._disable_adapters = False
            for module in self.projections.forwards:
                vars(module).pop("forward", None)
            ONE_PASS.release()

    def packing(self) -> Packing:
        """Up to what length one row of many sequences gives the plain numbers: by the configuration, then a trial."""
        reason = self.obstacle(ATTENTION)
        if not reason and getattr(self.core, "_is_stateful", False):
            reason = "it keeps a state that transformers' cache classes do not hold"
        if not reason and not getattr(self.core, "_supports_attention_backend", False):
            reason = "its class in transformers takes no other attention function"
        return self.unpacked(reason) if reason else self.tried(self._trial, layers=self.config.num_hidden_layers)

    def obstacle(self, kinds: Collection[str]) -> str:
        """What rules out sharing passes, for an engine that knows these kinds of layer."""
        adapter = getattr(self.model, "active_peft_config", None)
        if self.hooked:
            return HOOKED
        if others := sorted(set(getattr(self.config, "layer_types", None) or ()).difference(kinds)):
            return f"it has {' and '.join(others)} layers"
        if getattr(adapter, "is_prompt_learning", False):
            return "its adapter puts tokens in front of each pass"
        if getattr(adapter, "alora_invocation_tokens", None):
            return "its adapter looks for its invocation in all the tokens of a pass"
        return ""

    def tried(self, trial: Callable[[Ids], tuple[Packing, Ids, Tensor]], layers: int) -> Packing:
        """What a trial on some tokens found, if the logits that it gives for the end of a sequence are the plain ones.

        `layers` is how many must have used our attention.
        """
        try:
            found, ids, ours = trial(np.linspace(self.vocabulary // 3, self.vocabulary // 2, 9).astype(np.int32))
        except UnpackableError:
            return self.unpacked("its attention needs more than a causal mask, a window and sinks")
        except Exception as error:  # whatever the cause, the plain path either works or raises it again
            return self.unpacked(f"a trial of shared passes raised {type(error).__name__}")
        plain = self.plain(ids, np.arange(len(ids) - len(ours), len(ids)))
        ours, plain = (logits[~plain.isneginf()] for logits in (ours, plain))
        close = (ours - plain).abs().mean() <= PROBE_TOLERANCE.get(self.dtype, 0.2) * plain.std()
        if not close or len(self.call.forms) < layers:
            return self.unpacked("shared passes gave other logits than a plain one in a trial")
        limits = [(found.length, found.reason), (self.rotation_changes_after, "its rotary scaling changes there")]
        window, kinds = getattr(self.config, "sliding_window", None), getattr(self.config, "layer_types", None)
        slides = not kinds or any("sliding" in kind for kind in kinds)
        if window and slides and not any(form.window for form in self.call.forms):
            limits.append((window, "it applies its sliding window through its own mask alone"))
        length, reason = min(limits)
        return found._replace(length=length, reason=reason)

    def unpacked(self, reason: str) -> Packing:
        """For a model that cannot be packed, whose attention we have not seen: it may not even be causal."""
        first, *lasts = np.linspace(self.vocabulary // 3, self.vocabulary // 2, 3).astype(np.int32)
        one, other = (self.plain(np.array([first, *[last] * 3]), np.array([0])) for last in lasts)
        one, other = (logits[~one.isneginf()] for logits in (one, other))
        if (one - other).abs().mean() > PROBE_TOLERANCE.get(self.dtype, 0.2) * one.std():
            raise not_causal(self.core.name_or_path or type(self.core).__name__, "a model whose tokens see later ones")
        return Packing(reason=reason)

    def _trial(self, tokens: Ids) -> tuple[Packing, Ids, Tensor]:
        """The second of two packed branches."""
        tree = Tree([tokens[:4], np.concatenate([tokens[:1], tokens[4:6]])])
        prefill = Prefill(tree, len(tree))
        prefill.advance(0, len(tree))
        logits = self.packed(prefill, tree.tokens, tree.depths, [len(tree) - 1])
        return Packing(inf, prefill.bytes_per_token), tree.branches[-1], logits

    def _logits(self, ids: Numbers, wanted: Numbers, **inputs: Tensor | int) -> Tensor:
        rows = self._tensor(wanted) - len(ids)  # counted from the end, since prompt tuning puts tokens in front
        picks = self.trims_logits and not self._spread  # the rows would not be on the last layer's device
        if self.trims_logits:
            inputs["logits_to_keep"] = rows if picks else len(ids) - int(min(wanted, default=len(ids) - 1))
        logits = self.model(input_ids=self._tensor(ids)[None], use_cache=False, **inputs).logits[0]
        return (logits if picks else logits[rows.to(logits.device)]).float()

    def _tensor(self, values: Numbers) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self.device)


def input_device(model: nn.Module) -> torch.device:
    """Where the embeddings are computed, which is not where they are kept if they are offloaded."""
    embeddings = model.get_input_embeddings()
    runs_on = getattr(getattr(embeddings, "_hf_hook", None), "execution_device", None)
    return embeddings.weight.device if runs_on is None else torch.device(runs_on)
