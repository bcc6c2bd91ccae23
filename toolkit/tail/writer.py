"""Getting a six-option question out of a model, in steps that a small one can follow.

Where rules find a plain statement, the model only turns it into a question that asks for its subject, and the wrong
options are the passage's other phrases. Elsewhere it chooses question and answer, and lists the wrong options that the
passage lacks. Replies are plain lines; JSON is read if it comes.
"""

import json
import random
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

from toolkit.backends import Backend
from toolkit.core.records import FAILURES, LETTERS, Item, Prompt, digest, split_reasoning
from toolkit.runs import runner
from toolkit.runs.rows import Case
from toolkit.tail.asking import capped, solver_for
from toolkit.tail.phrases import blanks, rivals
from toolkit.tail.questions import OPTIONS, Question, alike, malformed, unfair
from toolkit.tail.support import unsupported
from toolkit.tail.texts import content_words, words

LISTS = 3  # of wrong answers, asked for one after another until there are five
LONGEST_ANSWER = 20  # words
TURN = "Turn each passage into a question that asks for the given phrase. Leave that phrase out, and keep all the rest."
BLANK = "Passage: {}\nAsk for: {}"
TURNED = (
    (
        (
            "The jealousy of the masters is, in most towns, the chief cause of a guild's decay.",
            "the jealousy of the masters",
        ),
        "Question: What is, in most towns, the chief cause of a guild's decay?",
    ),
    (
        (
            "The wardens of the marsh, by an old custom, must open the sluice in dry seasons.",
            "the wardens of the marsh",
        ),
        "Question: Who must open the sluice in dry seasons?",
    ),
    (
        ("A toll on timber would soon repay the cost of carrying grain by barge.", "a toll on timber"),
        "Question: What would soon repay the cost of carrying grain by barge?",
    ),
)
ASK = (
    "Passage: {}\n\nTurn one sentence of the passage into a question, in its own words and language, with names in "
    "place of pronouns. Then copy the answer from that sentence, word for word and as short as it can be."
)
ASKED = (
    (
        "The harbour board met in March. Since the old swing bridge could no longer bear loaded carts, it resolved "
        "that grain should cross the river by barge.",
        "Question: What could the old swing bridge no longer bear?\nAnswer: loaded carts",
    ),
    (
        "Die Mühle liegt am Ende des Tals. Ihr Wasserrad wurde im Jahr 1871 von Agnes Roth erneuert.",
        "Question: Von wem wurde das Wasserrad der Mühle im Jahr 1871 erneuert?\nAnswer: Agnes Roth",
    ),
    (
        "The seal of the pump is made of graphite, which wears slowly. A spring presses the seal against the shaft.",
        "Question: What presses the seal against the shaft?\nAnswer: a spring",
    ),
)
COMPLETE = "Passage: {}\n\nQuestion: {}\n\nCopy the answer from the passage, in a few words."
MISLEAD = (
    "Question: {}\nRight answer: {}\n\nList five wrong answers for a multiple-choice quiz. Make them believable, of "
    "the same kind, length and language as the right answer, and different in meaning from it and from each other."
)
MISLED = (
    (
        ("How was the repair of the town wall paid for?", "a tax on salt"),
        "1. a loan from the county\n2. the sale of a warehouse\n3. gifts from local millers\n4. a yearly lottery\n"
        "5. fines for late rent",
    ),
    (
        ("Who may dismiss the keeper of the archive?", "the mayor"),
        "1. the bishop\n2. a jury\n3. the treasurer\n4. the oldest clerk\n5. the king",
    ),
    (
        ("What makes a long voyage dangerous to discipline?", "the idleness of the crew"),
        "1. a shortage of fresh water\n2. the youth of the officers\n3. quarrels over pay\n4. the fear of pirates\n"
        "5. the lack of letters from home",
    ),
)
QUESTION = re.compile(r"^\W*(?:question|q)\b ?\d*[*_ ]*[:.：][*_\s]*(.+)|^(.+[?？])[*_ ]*$", re.I | re.M)
ANSWER = re.compile(r"\b(?:answer|right|correct)[*_ ]*[:：][*_\s]*(.+)|^A:\s*(.+)", re.I | re.M)
LETTERED = re.compile(r"^\W*([A-F])[.):]\s+(.+)", re.M)
BULLET = re.compile(r"^\s*(?:\d{1,2}[.)]\s|\(?[A-Fa-f][.):]\s|[-*•]\s|wrong(?: answer)?:)\s*(.+)", re.I | re.M)
IN_PASSAGE = re.compile(
    r",? ?\b(?:according to|based on|(?:as )?(?:\w+ed )?in) th(?:e|is) (?:passage|text|excerpt)\b,?", re.I
)


@dataclass
class Draft:
    """A candidate: it ends with a `question`, or with a `fault` that is an outcome and its reason."""

    offset: int
    passage: str
    asked: str = ""
    right: str = ""
    wrong: list[str] = field(default_factory=list)
    fault: tuple[str, str] | None = None
    question: Question | None = None

    def posed(self) -> Question:
        return Question(self.asked, (self.right, *self.wrong[: OPTIONS - 1]), "A", self.passage, self.offset)


def write(
    model: Backend, sources: Sequence[tuple[int, str]], first: int, *, seed: int, max_tokens: int | None
) -> list[Draft]:
    """A draft for each (offset, passage). `first` numbers the attempts, so a passage used again is drawn anew."""
    drafts = dict(enumerate((Draft(*source) for source in sources), first))

    def replies(prompts: dict[int, Prompt], temperature: float, step: int) -> Iterator[tuple[Draft, str]]:
        solver = solver_for("generate", capped(model, temperature, max_tokens, 96), seed)
        cases = [Case(Item(str(number), "", ""), prompt, step) for number, prompt in prompts.items()]
        for row in runner.answer(runner.Job("writer", model, solver, cases)):
            draft, text = drafts[int(row["id"])], split_reasoning(row["reply"] or "")[0]
            if row["status"] in FAILURES:
                draft.fault = "failed", f"writer: {row['error']}"
            elif row["status"] != "cut_off":
                yield draft, text
            elif (whole := text.rpartition("\n")[0]).strip() or (step and text.strip()):
                yield draft, whole  # the last line is not whole; a list that gives nothing is asked for again
            else:
                draft.fault = "failed", "writer: cut off within its first line; raise max_tokens"

    offered = {n: blanks(draft.passage) for n, draft in drafts.items()}
    chosen = {n: random.Random(digest(seed, n)).choice(own) for n, own in offered.items() if own}
    (opening, reply), *more = [(BLANK.format(*blank), reply) for blank, reply in TURNED]
    prompts = {n: _after([(f"{TURN}\n\n{opening}", reply), *more], BLANK.format(*blank)) for n, blank in chosen.items()}
    for n, (_, answer) in chosen.items():
        drafts[n].right = answer
    examples = [(ASK.format(passage), reply) for passage, reply in ASKED]
    free = {n: _after(examples, ASK.format(" ".join(d.passage.split()))) for n, d in drafts.items() if n not in chosen}
    for draft, text in chain(replies(prompts, 0, 0), replies(free, 0.5, 0)):
        draft.asked, right, draft.wrong = parse(text)
        draft.right = right or draft.right
    examples = [(COMPLETE.format(passage, parse(reply)[0]), parse(reply)[1]) for passage, reply in ASKED]
    bare = {n: draft for n, draft in drafts.items() if draft.asked and not (draft.right or draft.wrong)}
    prompts = {n: _after(examples, COMPLETE.format(" ".join(d.passage.split()), d.asked)) for n, d in bare.items()}
    for draft, text in replies(prompts, 0, 0):  # a small model often stops after the question
        draft.right = parse(text)[1] or _tidy(text)
    for draft in drafts.values():
        if not draft.fault and _validate(draft) and not draft.wrong:
            draft.wrong = [_cased_like(one, draft.right) for one in rivals(draft.passage, draft.right)]
    examples = [(MISLEAD.format(*pair), reply) for pair, reply in MISLED]
    for step in range(1, LISTS + 1):
        short = {n: draft for n, draft in drafts.items() if not draft.fault and len(draft.wrong) < OPTIONS - 1}
        for draft, text in replies(
            {n: _after(examples, MISLEAD.format(d.asked, d.right)) for n, d in short.items()}, 0.9, step
        ):
            for option in map(_tidy, BULLET.findall(text) or text.splitlines()):
                if _misleads(option, draft):
                    draft.wrong.append(_cased_like(option, draft.right))
    for draft in drafts.values():
        if not draft.fault and len(draft.wrong) < OPTIONS - 1:
            draft.fault = "invalid", "fewer than five distinct wrong answers"
        if not draft.fault and _validate(draft):
            draft.question = draft.posed().shuffled(seed)
    return list(drafts.values())


def parse(text: str) -> tuple[str, str, list[str]]:
    """The question, its answer, and the wrong options if the writer gave a full set unasked."""
    asked = "".join(found.groups("")) if (found := QUESTION.search(text)) else ""
    answer = "".join(found.groups("")) if (found := ANSWER.search(text)) else ""
    options = dict(LETTERED.findall(text))
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        record = json.loads(text[text.index("{") : text.rindex("}") + 1])
        given = record.get("options") or {}
        asked, answer = str(record["question"] or ""), str(record["answer"] or "")
        options = dict(given) if isinstance(given, dict) else dict(zip(LETTERS, given, strict=False))
    asked = IN_PASSAGE.sub("", re.split(r"(?<=\?)\s+Answer:", asked)[0]).strip(" *_")
    options, answer = {key: _tidy(str(option)) for key, option in options.items()}, _tidy(answer)
    asked = asked[:1].upper() + asked[1:]
    if len(options) < 2:
        return asked, answer, []
    letter = found[1] if (found := re.match(r"\(?([A-Z])(?:$|[.):])", answer)) else None
    key = next((key for key, option in options.items() if key == letter or option == answer), None)
    wrong = [option for other, option in options.items() if other != key]
    return asked, options.get(key, ""), wrong if len(options) == OPTIONS else []


def _validate(draft: Draft) -> bool:
    question = draft.posed()
    if not (draft.asked and draft.right):
        fault: str | None = "no question and answer could be read from the reply"
    elif len(draft.right.split()) > LONGEST_ANSWER:
        fault = f"the answer is over {LONGEST_ANSWER} words"
    else:
        fault = malformed(question.question, question.choices, question.answer) or unfair(question)
        fault = fault or unsupported(draft.asked, draft.right, draft.passage)
    draft.fault = ("invalid", fault) if fault else None
    return not fault


def _misleads(option: str, draft: Draft) -> bool:
    """Whether it can serve as a wrong answer. One made of the passage's or question's own words may be right."""
    own = set(content_words(option))
    if not words(option) or option.endswith(":") or len(option.split()) > LONGEST_ANSWER:
        return False
    if own and own <= set(words(f"{draft.passage} {draft.asked}")):
        return False
    return not any(alike(option, other) for other in (draft.right, *draft.wrong))


def _tidy(option: str) -> str:
    """Without the markup, quotation marks and full stop that would tell one option from the rest."""
    bare = " ".join(option.replace("**", "").split()).removesuffix(".")
    return bare[1:-1].removesuffix(".") if re.fullmatch(r"[\"“][^\"“”]+[\"”]", bare) else bare


def _cased_like(option: str, right: str) -> str:
    """A capital at the start must not give the key away. Names and acronyms keep theirs."""
    if right[0].isupper():
        return option[0].upper() + option[1:]
    return option[0].lower() + option[1:] if option[1:].islower() or re.match("(The|An?) ", option) else option


def _after(examples: Sequence[tuple[str, str]], request: str) -> Prompt:
    turns = [
        {"role": role, "content": text}
        for pair in examples
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    return [*turns, {"role": "user", "content": request}]
