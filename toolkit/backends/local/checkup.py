"""Whether the engine is exact and fast on a device: random models, beside transformers alone. Needs no network."""

import gc
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from toolkit.backends.local.backend import LocalBackend
from toolkit.backends.local.once import unchanging
from toolkit.backends.local.specimens import convert, numerals, specimen
from toolkit.core.errors import BackendError
from toolkit.core.stopping import check_stop

Tokens = list[int]
Pair = tuple[Tokens, Tokens]
Result = TypeVar("Result")
EXACT = 1e-3  # nats
ROUNDING = 2.0  # the most that our error in half precision may be, over transformers' own
GENERATION, SCORING = 1.0, 4.0  # the least speed, over transformers'
HALVES = {"bf16": torch.bfloat16, "f16": torch.float16}


class Work(NamedTuple):
    """Lengths are in tokens. Questions and prompts are from `question` to twice that."""

    shots: int
    question: int
    questions: int
    prompts: int
    reply: int
    tries: int


WORK = {"tiny": Work(24, 4, 2, 3, 4, 1), "small": Work(256, 24, 8, 32, 48, 5), "real": Work(768, 48, 16, 32, 96, 2)}


class Finding(NamedTuple):
    family: str
    check: str
    value: float  # NaN if it could not be measured
    limit: float
    verdict: Literal["ok", "slow", "FAILED"]
    detail: str


class Subject:
    """One model under our backend and under transformers alone, and the requests that both get."""

    def __init__(self, family: str, size: str, device: str) -> None:
        self.family, self.work = family, WORK[size]
        self.model: PreTrainedModel = specimen(family, size, device)
        self.backend = LocalBackend(self.model, tokenizer=numerals(self.model.config.vocab_size), cache=False)
        random, work = np.random.default_rng(0), self.work

        def tokens(least: int, most: int) -> Tokens:
            return random.integers(1, self.model.config.vocab_size, random.integers(least, most + 1)).tolist()

        shots = tokens(work.shots, work.shots)
        contexts = [shots + tokens(work.question, 2 * work.question) for _ in range(work.questions)]
        self.pairs = [(context, tokens(1, 5)) for context in contexts for _ in range(4)]
        self.prompts = [tokens(work.question, 2 * work.question) for _ in range(work.prompts)]
        self.few = [*contexts[:2], self.prompts[0]]  # two that share a prefix, and one that does not

    def exactness(self) -> Iterator[Finding]:
        """Each verb in f32, against one plain pass for each request."""
        backend, pairs = self.backend, self.pairs[:8]
        scores = np.subtract(self._score(pairs), self._score_plainly(pairs, 1))
        yield self._at_most("score", np.abs(scores).max(), EXACT, f"nats; {backend.findings()['engine_path']} path")
        plain = [self._plain(ids) for ids in self.few]
        letters = np.array(backend.next_token(map(_text, self.few), ["1", "2"]), dtype=float)
        letters -= [logprobs[-1, 1:3].tolist() for logprobs in plain]
        yield self._at_most("next_token", np.abs(letters).max(), EXACT, "nats")
        gaps = [
            (piece.logprobs - plain[piece.text][piece.start :][: len(piece.logprobs)]).abs().max().item()
            for piece in backend.distributions([_text(ids) for ids in self.few])
        ]
        yield self._at_most("distributions", np.max(gaps), EXACT, "nats")
        behind = []  # two tokens may all but tie, so the texts of a sound engine can differ from transformers'
        for prompt, reply in zip(self.few, self._generate(self.few), strict=True):
            steps = self._plain(prompt + reply[:-1])[len(prompt) - 1 :]
            behind.append((steps.amax(-1) - steps[range(len(reply)), reply]).max().item())
        yield self._at_most("generate", np.max(behind), EXACT, "nats between a greedy token and the likeliest")
        sample = partial(backend.generate, max_tokens=8, temperature=1)
        alone = [reply for ids in self.few for reply in sample([_text(ids)])]
        changed = sum(one != other for one, other in zip(alone, sample(map(_text, self.few)), strict=True))
        yield self._at_most("samples", changed, 0, f"of {len(alone)} change when they are batched")

    def rounding(self, precision: str, truth: Tensor) -> Iterator[Finding]:
        """Our median error against f32, over transformers' own. A mean would follow the few tokens routed apart."""
        mine, its = ((side - truth).abs().median().item() for side in (self._stepwise(), self.plainly()))
        detail = f"times transformers' error: {mine:.2g} against {its:.2g} nats from f32"
        yield self._at_most(precision, mine / its, ROUNDING, detail)

    def plainly(self) -> Tensor:
        """The log-probabilities at the last positions of a few sequences."""
        return torch.stack([self._plain(ids)[-self.work.question :] for ids in self.few])

    def _stepwise(self) -> Tensor:
        """The same by the engine: the first position from a prefill, and the rest decoded with the tokens given."""
        steps = self.work.question - 1
        self.backend.identity()
        with self.backend.engine() as engine:
            if not engine.packable:
                raise BackendError(f"the model fell back to plain passes: {engine.packing.reason}")
            tree = engine.tree([np.array(ids[:-steps], np.int32) for ids in self.few])
            prefill, lasts, firsts = engine.prefiller(tree), tree.starts[1:] - 1, []
            batch = engine.batch(prefill, 0, len(lasts), max(map(len, self.few)))
            for nodes, logits in engine.chunks(tree, prefill, lasts, decoded=True):
                firsts.append(logits)
                for node in nodes.tolist():
                    batch.join(node)
            order = [members[0] for members in tree.members]
            later = [engine.step(batch, [self.few[row][at] for row in order]) for at in range(-steps, 0)]
        return torch.stack([torch.cat(firsts), *later], 1).log_softmax(-1)[np.argsort(order)]

    def speed(self) -> Iterator[Finding]:
        """The best of as many tries for each side. transformers takes all prompts at once, and 8 pairs at a time."""
        self._score(self.pairs[:1])  # the engine's trial is made once for a model
        where = f"times as fast as transformers in {self.backend.weights.precision}"
        (mine, replies), (its, theirs) = self._race(
            partial(self._generate, self.prompts), partial(self._generate_plainly, self.prompts)
        )
        same = sum(one == other for one, other in zip(replies, theirs, strict=True))
        detail = f"{where}: {mine:.2f} s against {its:.2f} s; {same} of {len(replies)} replies the same"
        yield self._at_least("generation", its / mine, GENERATION, detail, agrees=2 * same > len(replies))
        (mine, scores), (its, plain) = self._race(
            partial(self._score, self.pairs), partial(self._score_plainly, self.pairs, 8)
        )
        gap = np.abs(np.subtract(scores, plain)).max()
        detail = f"{where}: {mine:.2f} s against {its:.2f} s; scores within {gap:.0e} nats"
        yield self._at_least("few-shot scoring", its / mine, SCORING, detail, agrees=bool(gap <= EXACT))

    def _race(self, *sides: Callable[[], Result]) -> list[tuple[float, Result]]:
        def timed(side: Callable[[], Result]) -> tuple[float, Result]:
            started, result = time.perf_counter(), side()  # each ends with plain lists, so the device is done
            return time.perf_counter() - started, result

        tries = [[timed(side) for side in sides] for _ in range(self.work.tries)]
        return [min(own, key=lambda one: one[0]) for own in zip(*tries, strict=True)]

    def _at_most(self, check: str, value: float, limit: float, detail: str) -> Finding:
        return Finding(self.family, check, float(value), limit, "ok" if value <= limit else "FAILED", detail)

    def _at_least(self, check: str, speed: float, target: float, detail: str, *, agrees: bool) -> Finding:
        """Only in f32 must the two sides agree."""
        if not agrees and self.model.dtype == torch.float32:
            return Finding(self.family, check, speed, target, "FAILED", detail)
        return Finding(self.family, check, speed, target, "ok" if speed >= target else "slow", detail)

    def _score(self, pairs: Sequence[Pair]) -> list[float]:
        return self.backend.score([(_text(context), f" {_text(option)}") for context, option in pairs])

    def _generate(self, prompts: Sequence[Tokens]) -> list[Tokens]:
        replies = self.backend.generate(map(_text, prompts), max_tokens=self.work.reply)
        return [[int(word) for word in reply.raw.split()] for reply in replies]

    @torch.no_grad()
    def _plain(self, ids: Tokens) -> Tensor:
        check_stop()
        return (
            self.model(torch.tensor([ids], device=self.model.device), use_cache=False).logits[0].float().log_softmax(-1)
        )

    @torch.no_grad()
    def _score_plainly(self, pairs: Sequence[Pair], size: int) -> list[float]:
        """Padded on the right, which needs no mask, with logits only from the first position that is read."""
        scores = []
        for batch in (pairs[start : start + size] for start in range(0, len(pairs), size)):
            check_stop()
            longest, first = max(len(c) + len(o) for c, o in batch), min(len(c) for c, _ in batch) - 1
            ids = torch.tensor([(c + o + [0] * longest)[:longest] for c, o in batch], device=self.model.device)
            logits = self.model(ids[:, :-1], use_cache=False, logits_to_keep=longest - 1 - first).logits
            for row, (context, option) in zip(logits, batch, strict=True):
                read = row[len(context) - 1 - first :][: len(option)].float().log_softmax(-1)
                scores.append(read[range(len(option)), option].sum())
        return torch.stack(scores).tolist()

    def _generate_plainly(self, prompts: Sequence[Tokens]) -> list[Tokens]:
        check_stop()
        longest = max(map(len, prompts))
        ids = torch.tensor([([0] * longest + prompt)[-longest:] for prompt in prompts], device=self.model.device)
        settings = {"max_new_tokens": self.work.reply, "do_sample": False, "pad_token_id": 0}
        return self.model.generate(ids, attention_mask=(ids > 0).long(), **settings)[:, longest:].tolist()


def checkup(family: str, size: str, device: str, report: Callable[[Finding], object]) -> None:
    """Report each finding as it is made. Speed is that of the precision which the device would be given."""
    gc.collect()  # the last family's model
    subject = Subject(family, size, device)

    def attempt(check: str, findings: Callable[[], Iterable[Finding]]) -> None:
        try:
            with unchanging():  # a checkpoint on disk would not be hashed at all
                for finding in findings():
                    report(finding)
        except Exception as error:  # the other checks may tell why
            report(Finding(family, check, math.nan, math.nan, "FAILED", f"{type(error).__name__}: {error}"))

    attempt("f32", subject.exactness)
    if device == "cpu":
        attempt("speed", subject.speed)
    lacks_bf16 = device.startswith("cuda") and not torch.cuda.is_bf16_supported(including_emulation=False)
    precisions, truth = list(HALVES)[lacks_bf16:], subject.plainly()
    for precision in precisions:
        convert(subject.model, HALVES[precision])
        attempt(precision, partial(subject.rounding, precision, truth))
        if device != "cpu" and precision == precisions[0]:
            attempt("speed", subject.speed)


def _text(ids: Tokens) -> str:
    return " ".join(map(str, ids))
