"""What a scan tries, as token ids: a vocabulary's words, in packs and alone in contexts. Runs no model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toolkit.backends.local.text import Codec
from toolkit.backends.local.tree import common_prefix
from toolkit.tasks import prompts

SLOT = "@@@"
CONTEXTS = [  # whether it is a message to answer, and its text; at least two have the word at any one place
    (True, "@@@: what does that mean?"),
    (True, "@@@ is on my mind."),
    (True, "I read about the @@@ today."),
    (True, "Can you put @@@ in a sentence?"),
    (True, "Please define @@@"),
    (True, "Say something on @@@"),
    (False, "@@@ and then"),
    (False, "@@@, she said"),
    (False, "We spoke of the @@@ at length."),
    (False, "His notes mention @@@ twice."),
]


class Entry(NamedTuple):
    """A word or a phrase. One with `ids` is always those very tokens; one without is tokenised in its context."""

    text: str
    source: str
    ids: tuple[int, ...] = ()


class Trial(NamedTuple):
    """A request for the KL after each of these tokens, from the `first` on."""

    ids: tuple[int, ...]
    first: int


class Frames:
    """Puts entries in the texts around them."""

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self._sides = [self._around(*context) for context in CONTEXTS]
        pack = self._around(True, SLOT) if codec.templated else self._around(False, f"Words: {SLOT} and")
        self.opening, self.closing = self._encoded(*pack)

    def vocabulary(self, size: int) -> list[Entry]:
        """Whole words by their ids, which puts the common ones first, then the other tokens that are printable text."""
        tokenizer = self.codec.tokenizer
        special = {*tokenizer.all_special_ids, *(n for n, one in tokenizer.added_tokens_decoder.items() if one.special)}
        letter = self.codec.ids("a").tolist()  # some tokenizers drop the space that a text starts with
        ids, start = sorted(set(tokenizer.get_vocab().values()) - special), len(self.text(letter))
        pieces = {n: self.text([*letter, n])[start:] for n in ids if n < size}
        shown = [n for n, piece in pieces.items() if piece.strip() and "\ufffd" not in piece]
        shown.sort(key=lambda n: not (pieces[n][0] == " " and pieces[n][1:].isalpha()))
        return [Entry(pieces[n].strip(), "vocabulary", (n,)) for n in shown if pieces[n].strip().isprintable()]

    def word(self, text: str) -> Entry:
        return Entry(text, "word", self._following(f" {text}"))

    def packed(self, entries: Sequence[Entry]) -> Trial:
        return Trial((*self.opening, *(n for entry in entries for n in entry.ids), *self.closing), len(self.opening))

    def alone(self, entry: Entry) -> list[Trial]:
        """One for each of CONTEXTS."""
        trials = []
        for chat, left, right in self._sides:
            opening, closing = self._encoded(chat, left, right)
            ids = (*opening, *entry.ids, *closing) if entry.ids else self._ids(chat, left + entry.text + right)
            trials.append(Trial(ids, min(common_prefix(np.array(opening), np.array(ids)), len(ids) - 1)))
        return trials

    def text(self, ids: Sequence[int]) -> str:
        return self.codec.tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    def reads_back(self, ids: Sequence[int]) -> bool:
        """Whether their text is tokenised as these ids again."""
        return self.codec.raw(self.text(ids)).tolist()[-len(ids) :] == list(ids)

    def _around(self, chat: bool, text: str) -> tuple[bool, str, str]:
        """Whether it went through the chat template, and all that stands before the slot and after it."""
        if template := chat and self.codec.template:
            text = self.codec.marks.closed(template.render(text, False), template.source)
        elif chat:
            text = prompts.frame(text)
        left, _, right = text.rpartition(SLOT)
        return bool(template), left, right

    def _encoded(self, chat: bool, left: str, right: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return self._ids(chat, left.rstrip(" ")), self._following(right)

    def _ids(self, chat: bool, text: str) -> tuple[int, ...]:
        return tuple((self.codec.ids if chat else self.codec.raw)(text).tolist())  # a template writes its own BOS

    def _following(self, text: str) -> tuple[int, ...]:
        """Its ids within a text, where SentencePiece adds no space."""
        ids = self.codec.ids(f"a{text}")
        return tuple(ids[common_prefix(self.codec.ids("a"), ids) :].tolist() or self.codec.ids(text).tolist())
