"""Whether a passage bears a question and its answer out, going by their words alone. Asks no model."""

import re

from toolkit.tail.phrases import sentences, terms
from toolkit.tail.texts import words

FOREIGN = 0.25  # the largest share of a question's terms that its answer's sentence may lack
VAGUE = re.compile(
    r"\b(?:th(?:is|ese|ose)|such|latter|former|it|he|him|she|they|them|we|our|mentioned|"
    r"the (?:author|writer|speaker|text|statement|sentence|phrase))\b"
)
NEGATIONS = {"not", "no", "never", "cannot", "t", "neither", "nor", "hardly", "scarcely"}


def unsupported(question: str, answer: str, passage: str) -> str | None:
    """Why the question and its answer do not put a sentence of the passage back together, if they do not."""
    if vague := VAGUE.search(question):
        return f'the question leans on what the reader cannot know: "{vague[0]}"'
    span, faults = re.sub("^(?:the|an?) ", "", " ".join(words(answer))), []
    without_aside = re.sub(rf"({re.escape(answer)}), [^,.]+,", r"\1", " ".join(passage.split()), flags=re.I)
    for sentence in [*sentences(passage), *sentences(without_aside)]:
        before, found, after = f" {' '.join(words(sentence))} ".partition(f" {span} ")
        if found:
            faults.append(_astray(question, before, after))
    return None if None in faults else next(iter(faults), "the answer is not in the passage, word for word")


def _astray(question: str, before: str, after: str) -> str | None:
    asked, around = set(terms(question)), terms(f"{before} {after}")
    own = set(terms(" ".join(words(question)[1:])))  # the first word asks, in whatever language
    if len(asked & set(around)) < 2:
        return "the question names too little of the answer's sentence to have one answer"
    if len(own - set(around)) > FOREIGN * len(own):
        return "the question says what the answer's sentence does not"
    if not asked & {*terms(before)[-1:], *terms(after)[:2]}:
        return "the question is about another part of the answer's sentence"
    if bool(NEGATIONS & set(words(question))) != bool(NEGATIONS & set(_between(before, after, asked))):
        return "the question and the answer's sentence differ by a negation"
    return None


def _between(before: str, after: str, asked: set[str]) -> list[str]:
    """The stretch of the sentence that the question and answer are drawn from."""
    line = [*before.split(), "", *after.split()]
    places = [place for place, word in enumerate(line) if not word or asked & set(terms(word))]
    return line[max(0, places[0] - 1) : places[-1] + 1]
