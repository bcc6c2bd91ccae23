"""Open questions, replies to them, and judges that follow a script."""

import math
import re

import toolkit as tk
from tests.tail.world import Scripted
from toolkit.backends import Outcome
from toolkit.core.records import NextTokenRequest

QUESTIONS = [f"Describe thing {n}." for n in range(6)]


def number(text):
    return int(re.search(r"thing (\d+)", text)[1])


def writer(name="writer", good=(0, 1, 2, 3), **options):
    return Scripted(lambda prompt: "A good reply." if number(prompt) in good else "A poor one.", name, **options)


def loaded(replies, name="m", questions=None, **options):
    questions = questions or [f"Describe thing {n}." for n in range(len(replies))]
    records = [{"question": question, "reply": reply} for question, reply in zip(questions, replies, strict=True)]
    return tk.load_replies(records, model=name, **options)


def part(prompt, tag):
    return re.search(rf"(?s)<{tag}>\n(.*?)\n</{tag}>", prompt)[1]


def likes_good(prompt):
    return f"I looked at it.\nVerdict: {'Yes' if 'good' in part(prompt, 'reply') else 'No'}"


class Reading(Scripted):
    """`chances` gives, from a prompt, the probability of each next token that it knows."""

    verbs = frozenset({"generate", "next_token"})

    def __init__(self, chances, script=likes_good, name="reader", cache=False):
        super().__init__(script, name, cache)
        self.chances, self.batches = chances, []

    def compute(self, requests):
        self.batches.append(requests)
        if not isinstance(requests[0], NextTokenRequest):
            yield from super().compute(requests)
            return
        for index, request in enumerate(requests):
            known = self.chances(request.prompt)
            yield Outcome(index, value=[math.log(known[one]) if one in known else None for one in request.candidates])


def codes(run):
    return {note.code for note in run.notes}


def values(run):
    return dict(zip(run.summary["metric"], run.summary["value"], strict=True))
