"""Choosing the tokens of one sample. Knows token ids and logits, and nothing of text or of how logits are made."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from toolkit.backends.local.tree import Ids
from toolkit.core.records import Sampling

CPU_BLOCK = 2**18  # logits sampled from at once on a CPU, so that they stay in its cache


@dataclass
class Draw:
    """A sample under way. It has its own random generator, so its company in a batch changes nothing."""

    index: int
    prompt: Ids
    budget: int
    sampling: Sampling
    seed: int
    ends: Callable[[list[int]], str | None]  # why the tokens so far end it, if they do
    watched: bool = False  # whether more than an end token or the budget may end it
    tokens: list[int] = field(default_factory=list)
    finish_reason: str | None = None
    _generator: torch.Generator | None = None

    def add(self, token: int) -> None:
        self.tokens.append(token)
        self.finish_reason = self.ends(self.tokens) or ("length" if len(self.tokens) >= self.budget else None)

    def uniform(self, like: Tensor) -> Tensor:
        """Its next random number for each token of the vocabulary."""
        if self._generator is None:
            self._generator = torch.Generator(like.device).manual_seed(self.seed)
        return torch.rand(like.shape[-1], generator=self._generator, device=like.device)


def extend(draws: Sequence[Draw], logits: Tensor) -> None:
    """Add one token to each draw from its row of logits, and mark the finished ones. Waits for the device once."""
    peaks, tokens = logits.max(-1)
    alike: dict[tuple[float | None, ...], list[int]] = {}
    for row, draw in enumerate(draws):
        if (settings := draw.sampling).temperature:
            alike.setdefault((settings.temperature, settings.top_k, settings.top_p, settings.min_p), []).append(row)
    size = max(1, CPU_BLOCK // logits.shape[-1]) if logits.is_cpu else len(draws)
    for block in (rows[start : start + size] for rows in alike.values() for start in range(0, len(rows), size)):
        at = slice(None) if len(block) == len(draws) else torch.tensor(block, device=logits.device)
        tokens[at] = _sample([draws[row] for row in block], logits[at] - peaks[at, None])
    chosen = torch.where(peaks.isfinite(), tokens, -1).tolist()
    if -1 in chosen:
        raise FloatingPointError
    for draw, token in zip(draws, chosen, strict=True):
        draw.add(token)


def _sample(draws: Sequence[Draw], logits: Tensor) -> Tensor:
    """Temperature, then top-k, top-p and min-p, in transformers' order. Each row's largest logit is 0."""
    settings = draws[0].sampling
    scores = logits / settings.temperature
    if settings.top_k and 0 < settings.top_k < scores.shape[-1]:
        scores.masked_fill_(scores < scores.topk(settings.top_k).values[:, -1:], -torch.inf)
    if settings.top_p is not None and settings.top_p < 1:
        ranked, order = scores.softmax(-1).sort(descending=True)
        beyond = ranked.cumsum(-1)[:, :-1] >= settings.top_p
        scores.masked_fill_(torch.zeros_like(scores, dtype=torch.bool).scatter_(1, order[:, 1:], beyond), -torch.inf)
    if settings.min_p:
        scores.masked_fill_(scores < math.log(settings.min_p), -torch.inf)
    # Gumbel noise: rounding in the logits alters the pick only when the two leaders all but tie.
    uniform = torch.stack([draw.uniform(scores) for draw in draws])
    return (scores - (-uniform.clamp_(min=1e-20).log()).log()).argmax(-1)


def check_finite(peaks: Tensor) -> None:
    """A row's maximum is NaN if any of its logits is."""
    if not peaks.isfinite().all():
        raise FloatingPointError
