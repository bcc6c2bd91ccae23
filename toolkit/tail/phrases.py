"""The plain statements and the noun phrases of an English passage, found by rule. In other languages it finds none."""

import random
import re
from collections.abc import Iterator
from itertools import pairwise

from toolkit.tail.questions import OPTIONS, alike
from toolkit.tail.texts import BREAK, content_words

VERBS = "is|are|was|were|has|have|had|will|would|shall|should|may|might|must|can|cannot|could|ought|does|did|do|be|been"
LINKS = (
    "of|in|on|at|to|by|for|from|with|within|without|into|upon|over|under|between|among|against|through|throughout|"
    "towards?|after|before|during|about|above|below|beyond|which|who|whom|whose|that|when|where"
)
OTHER = (
    "a|an|the|as|than|and|or|nor|but|so|if|unless|because|though|although|while|whether|what|not|no|any|all|each|every|"
    "some|only|also|more|less|most|very|one|its|their|his|her|being|yet|doubtless|alone|afterwards?|always|often|now"
)
POINTING = (
    "this|these|those|such|same|others?|another|latter|former|first|second|third|last|next|preceding|foregoing|"
    "following|contrary|similar|here|thus|it|he|him|she|they|them|i|me|my|we|us|our|you|your|\\w+sel(?:f|ves)"
)
WORD = rf"(?!(?:{VERBS}|{LINKS}|{OTHER}|{POINTING})\b)[^\W\d_][\w'’-]+"
NOUN = rf"{WORD}(?: {WORD}){{0,2}}(?<![^e]ed)(?<![^b]ly)(?<!ing)"
PHRASE = re.compile(
    rf"\b(?:the|an?) {NOUN}(?: of (?:(?:the|an?) )?{NOUN})?(?=[.,;:!?]|$| (?!of\b)(?:{VERBS}|{LINKS})\b)", re.I
)
SUBJECT = rf"(?:the|an?) {NOUN}(?: (?:of|in|to|between|for|on|over|and) (?:(?:the|an?|its|their|every) )?{NOUN}){{0,3}}"
OPENING = (
    r"(?:(?:and|but|for|yet|hence|thus|now|because|since) )?"
    r"(?:(?:in|on|by|under|at|with|from) [^,]+, "
    r"|it (?:is|has been) (?:\w+ )?(?:evident|clear|true|shown|seen),? that )?"
)
VERB = rf"(?:\w+ly )?(?:(?!be)(?:{VERBS})\b|\w+(?:s|ed) (?:the|an?|its|their) |(?:appears?|seems?|consists?|depends?) )"
STATEMENT = re.compile(rf"{OPENING}(?P<subject>{SUBJECT})(?P<aside>, [^,]+,)? (?P<said>{VERB}.*)", re.I)
# Where a clause ends: not at the "and" of a list, nor in a clause that has only just begun.
END = re.compile(r"(?:[^,]*\s){3}[^,\s]+(?<!\bthat)(?=, (?:and|but|because|since|which|who|though|as|so|by|while)\b)")
LEANS = re.compile(rf"\b(?!others?\b|\w+sel[fv])(?:{POINTING}|not|no|nor|n?either|never)\b|[\"“”()]", re.I)
UNSURE = re.compile(r"\?|\b(?:if|unless|whether|suppose|supposing)\b", re.I)
ASKING = {"who", "whom", "whose", "would", "could", "must", "shall", "ought", "might", "upon", "kind", "type", "many"}
MARGIN = 3  # characters by which an answer may be the longest option
LONGEST = 40  # words of a statement


def sentences(passage: str) -> list[str]:
    return [text for a, b in pairwise(_ends(passage)) if (text := " ".join(passage[a:b].split()))]


def terms(text: str) -> list[str]:
    """The stems of the words that carry meaning. Short words are grammar in most languages that are spelled."""
    found = [word for word in content_words(text) if word not in ASKING]
    return [
        word if word.isdigit() else word[:4] for word in found if len(word) > 3 or not word.isalpha() or word > "\u3040"
    ]


def statements(sentence: str) -> list[tuple[str, str]]:
    """Each clause that stands on its own, with its subject.

    Asked for any other phrase of a statement, a small model tends to ask for the subject all the same.
    """
    found = []
    for parts in [] if UNSURE.search(sentence) else filter(None, map(STATEMENT.match, re.split("[;:] ", sentence))):
        subject, said = parts["subject"], parts["said"].rstrip(".!")
        said = said[: end.end()] if (end := END.search(said)) else said
        statement = f"{subject[0].upper()}{subject[1:]}{parts['aside'] or ''} {said}."
        if not LEANS.search(statement) and len(statement.split()) <= LONGEST:
            found += [(statement, _lowered(subject))] * (len(terms(subject)) > 1 and len(terms(said)) > 2)
    return found


def blanks(passage: str) -> list[tuple[str, str]]:
    """The statements whose subject has five rivals in the passage, and does not stand out among them by its length."""
    found = []
    for statement, subject in (pair for sentence in sentences(passage) for pair in statements(sentence)):
        near = rivals(passage, subject)[: OPTIONS - 1]
        found += [(statement, subject)] * (len(near) == OPTIONS - 1 and len(subject) <= max(map(len, near)) + MARGIN)
    return found


def round_statements(text: str, size: int, seed: int) -> Iterator[tuple[int, int]]:
    """Offsets of passages, each grown from a statement until it has a blank, to at most three times `size` characters.

    It grows to either side at random, so that the answer is as often the first of the options as the last.
    """
    ends, draws = _ends(text), random.Random(seed)
    for place, (start, end) in enumerate(pairwise(ends)):
        own = statements(" ".join(text[start:end].split()))
        first, last, leftward = place, place + 1, draws.random()
        while own and len(passage := text[ends[first] : ends[last]]) <= 3 * size:
            if set(own) & set(blanks(passage)):
                yield ends[first] + len(passage) - len(passage.lstrip()), ends[first] + len(passage.rstrip())
                break
            if first and (last == len(ends) - 1 or draws.random() < leftward):
                first -= 1
            elif (last := last + 1) == len(ends):
                break


def rivals(passage: str, answer: str) -> list[str]:
    """Phrases of the answer's form from the passage's other sentences, the nearest to it in length first.

    They are in every window that the answer is in, so only the question tells them from it.
    """
    if not re.match("(?:the|an?) ", answer, re.I):
        return []
    own = [one for one in sentences(passage) if answer.casefold() in one.casefold()]
    said, found = set(terms(" ".join(own))), list[str]()
    asked = said - set(terms(answer))
    # A sentence that says much the same may hold a second right answer, as may a phrase with a word of the answer.
    elsewhere = [one for one in sentences(passage) if len(asked & set(terms(one))) <= len(asked) / 2]
    for phrase in sorted(PHRASE.findall(" ".join(elsewhere)), key=lambda phrase: abs(len(phrase) - len(answer))):
        stems = set(terms(phrase))
        if not (stems <= said or stems & set(terms(answer)) or any(alike(phrase, other) for other in found)):
            found.append(_lowered(phrase))
    return found


def _ends(text: str) -> list[int]:
    return [0, *(found.end() for found in BREAK.finditer(text)), len(text)]


def _lowered(phrase: str) -> str:
    article, _, rest = phrase.partition(" ")
    return f"{article.lower()} {rest}"
