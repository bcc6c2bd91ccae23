"""Where a window starts and ends, for a length and a depth. Knows text and tokens, and nothing of questions.

The text is a ring: an offset below 0 or past its end wraps round. It is tokenised once, and a window is then counted
by tokenising only its seams, so the work does not grow with its length.
"""

import re
from collections.abc import Sequence
from os import fspath
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from toolkit.backends.local.loading import load_tokenizer
from toolkit.backends.local.sources import Source
from toolkit.core.errors import InputError
from toolkit.core.files import PathLike
from toolkit.core.records import Json
from toolkit.tail.texts import BREAK

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

DEFAULT_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEPARATOR = "\n\n"  # after each document, the last included
LEAST_FILL, DEPTH_TOLERANCE = 0.95, 5
BLOCK = 1_000_000  # characters tokenised at a time
SEAM = 48  # tokens beyond which a cut no longer changes how text is tokenised
BETWEEN_WORDS, SPACE = re.compile(r"\w \w"), re.compile(r"\s+")
REACH = 1000  # the most characters by which a fact moves, to stand between two sentences


class Window(NamedTuple):
    start: int
    end: int
    tokens: int
    true_depth: float
    places: list[int] | None  # of each line of evidence whose lines stand apart


def open_tokenizer(tokenizer: "PathLike | PreTrainedTokenizerBase | None") -> tuple["PreTrainedTokenizerBase", Json]:
    """A tokenizer from a hub id, a folder or itself, and how to state it."""
    if tokenizer is None or isinstance(tokenizer, str) or hasattr(tokenizer, "__fspath__"):
        name = fspath(tokenizer or DEFAULT_TOKENIZER)
        source = Source.find(name, "tokenizer_config.json")
        tokenizer, stated = load_tokenizer(source, False), {"name": name, "revision": source.commit}
    else:
        stated = {"name": getattr(tokenizer, "name_or_path", "") or type(tokenizer).__name__}
    if not getattr(tokenizer, "is_fast", False):
        raise InputError(f"tokenizer must be a hub id, a folder or a fast transformers tokenizer, not {stated['name']}")
    return tokenizer, stated


def around(text: str, start: int, end: int) -> str:
    """`text[start:end]` on the ring."""
    first = start % len(text)
    last = first + end - start
    return text[first:last] + text[: max(0, last - len(text))]


class Layout:
    def __init__(self, text: str, tokenizer: "PreTrainedTokenizerBase") -> None:
        self.text, self._tokenizer = text, tokenizer
        ring, ends, start = text + text[:200], [np.zeros(1, int)], 0
        while start < len(ring):
            found = BETWEEN_WORDS.search(ring, start + BLOCK, start + 2 * BLOCK)
            stop = found.start() + 1 if found else start + 2 * BLOCK
            block = tokenizer(ring[start:stop], add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            ends.append(start + np.array([end for _, end in block["offset_mapping"]], int))
            start = stop
        cuts = np.maximum.accumulate(np.concatenate(ends))
        self._cuts = cuts[cuts < len(text)]  # where each token starts, with the space before it

    def __len__(self) -> int:
        return len(self._cuts)

    def count(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def token_at(self, offset: int) -> int:
        turns, rest = divmod(offset, len(self.text))
        return turns * len(self) + int(self._cuts.searchsorted(rest))

    def window(
        self, offset: int, evidence: str, planted: bool, length: int, depth: int, spread: Sequence[float] = ()
    ) -> Window:
        """The window round evidence that stands at `offset`, or is planted there.

        `spread` gives each line of planted evidence a depth of its own. Those at `depth` are the ones at `offset`.
        """
        after = offset if planted else offset + len(evidence)
        lines = evidence.split("\n") if spread else [evidence]
        first, last = self.token_at(offset), self.token_at(after)
        # Room for a BOS, and for a miscount at each seam in text with no spaces.
        target = length - min(length // 50, 4 + length // 400 + len(spread))
        others = target - (own := self.count("".join(lines)))
        for attempt in range(8):
            ahead = round(others * depth / 100)
            start = min(offset, self._offset(first - ahead)) if ahead > 0 else offset
            end = max(after, self._offset(last + others - ahead)) if others > ahead else after
            if not attempt:  # whole words, unless that costs too much of the window
                start, end = min(offset, self._word_start(start)), max(after, self._word_end(end))
            (head, left), (tail, right) = self._seams(start, offset), self._seams(after, end)
            aims = [(share - depth, self._offset(first + round(others * share / 100) - ahead)) for share in spread]
            places = [
                self._place(aim, *((start, offset) if side < 0 else (offset, end)), end - start) if side else offset
                for side, aim in aims
            ]
            whole = self._scattered(start, end, places, lines) if spread else (head + evidence + tail, left + right)
            tokens = self.count(whole[0]) + whole[1]
            above, below = self.count(head) + left, self.count(tail) + right
            true_depth = 100 * above / max(1, above + below)
            fits = LEAST_FILL * length <= tokens <= target and end - start <= len(self.text)
            if fits and above + below and abs(true_depth - depth) <= DEPTH_TOLERANCE - 1:
                return Window(start, end, tokens, round(true_depth, 1), places or None)
            if attempt:
                others += target - tokens - attempt // 2 - (end - start > len(self.text))
        raise InputError(
            f"a window of {length} tokens is too short to hold evidence of {own} tokens at depth {depth}; "
            "ask for longer windows"
        )

    def _place(self, aim: int, low: int, high: int, size: int) -> int:
        """Between two sentences near `aim`, or else two words, within a tenth of the window's size."""
        aim, reach = min(max(aim, low), high), min(REACH, size // 10)
        near = around(self.text, first := aim - reach - 4, aim + reach + 4)
        for pattern in (BREAK, SPACE):
            found = [low, *(first + match.end() for match in pattern.finditer(near))]
            if found := [place for place in found if low <= place <= high and abs(place - aim) <= reach]:
                return min(found, key=lambda place: abs(place - aim))
        return aim

    def _scattered(self, start: int, end: int, places: Sequence[int], lines: Sequence[str]) -> tuple[str, int]:
        """As `_seams`, for a stretch with lines planted in it."""
        text, left_out = "", 0
        for place, line in [*sorted(zip(places, lines, strict=True), key=lambda pair: pair[0]), (end, "")]:
            seams, middle = self._seams(start, place)
            text, left_out, start = text + seams + line, left_out + middle, place
        return text, left_out

    def _offset(self, token: int) -> int:
        turns, rest = divmod(token, len(self))
        return turns * len(self.text) + int(self._cuts[rest])

    def _word_start(self, offset: int) -> int:
        found = re.search(r"\s\S", around(self.text, offset - 1, offset + 24))
        return offset + found.start() if found else offset

    def _word_end(self, offset: int) -> int:
        found = re.search(r"\s\S", around(self.text, offset - 24, offset + 1)[::-1])
        return offset - found.start() if found else offset

    def _seams(self, start: int, end: int) -> tuple[str, int]:
        """A stretch with its middle left out between two words, and how many tokens that middle is."""
        first, last = self.token_at(start) + SEAM, self.token_at(end) - 2 * SEAM
        if last - first < SEAM:
            return around(self.text, start, end), 0
        first, last = self._between_words(first), self._between_words(last)
        return around(self.text, start, self._offset(first)) + around(self.text, self._offset(last), end), last - first

    def _between_words(self, token: int) -> int:
        for near in range(token, token + SEAM):
            offset = self._offset(near)
            if BETWEEN_WORDS.fullmatch(around(self.text, offset - 1, offset + 2)):
                return near
        while self._offset(token + 1) == self._offset(token):  # several tokens spell one character
            token += 1
        return token
