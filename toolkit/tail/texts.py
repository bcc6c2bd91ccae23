"""A text as passages and words. Knows nothing of tokens or questions."""

import re
from collections.abc import Iterator

from toolkit.loaders.documents import MOST_CHARACTERS, read_documents

__all__ = ["MOST_CHARACTERS", "content_words", "overlap", "passages", "read_documents", "words"]

# A blank line, or the end of a sentence that is not that of "Mr.", "No." or an initial.
BREAK = re.compile(
    r"\n[^\S\n]*\n\s*|(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\bMrs)(?<!\bFig)[.!?][\"'”’)\]]*\s+(?![a-z\s])|[。！？]\s*"
    r"|[।॥۔؟։።။។]\s+"
)
WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")  # Chinese and Japanese are written without spaces


def passages(text: str, size: int) -> Iterator[tuple[int, int]]:
    """Offsets of runs of whole sentences of about `size` characters, which end with a paragraph where they can."""
    start = 0
    for end, paragraph in [*((m.end(), m[0].count("\n") > 1) for m in BREAK.finditer(text)), (len(text), True)]:
        while end - start > 2 * size:  # no sentence ends near here, so a word must do
            cut = max(text.rfind(space, start + size // 2, start + size) for space in " \n") + 1 or start + size
            yield from _trimmed(text, start, cut)
            start = cut
        if end - start >= (size // 2 if paragraph else size) or end == len(text):
            yield from _trimmed(text, start, end)
            start = end


def _trimmed(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    if bare := text[start:end].strip():
        first = text.index(bare[0], start)
        yield first, first + len(bare)


def words(text: str) -> list[str]:
    return WORD.findall(text.casefold())


def content_words(text: str) -> list[str]:
    """Without the words of English grammar, which any two sentences share."""
    from bm25s.stopwords import STOPWORDS_EN_PLUS

    grammar = set(STOPWORDS_EN_PLUS)
    return [word for word in words(text) if word not in grammar]


def overlap(question: str, evidence: str) -> float:
    """The share of the question's distinct content words that are in the evidence."""
    asked = set(content_words(question))
    return len(asked & set(words(evidence))) / len(asked) if asked else 0.0
