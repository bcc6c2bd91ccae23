"""A model whose letter probabilities are scripted, so that results can be worked out by hand, and small sets."""

import math
import re

import pandas as pd

import toolkit as tk
from tests import tiny
from tests.shared import ROOT
from toolkit.backends import Backend
from toolkit.core.records import Outcome

FIXTURES = ROOT / "tests" / "fixtures" / "decisions"
NOW = {"type": "noul", "instructions": "Act today?"}
CREW = {"type": "choice", "instructions": "Who goes?", "criteria": {"repair": "Broken equipment", "cleaning": None}}
RISK = {"type": "score", "instructions": "How risky?", "criteria": ["none", "some", "severe"]}
REQUEST = {"state": "The lift is stuck.", "questions": {"risk": RISK, "crew": CREW, "now": NOW}}


class Scripted(Backend):
    """`script(state, options)` gives each shown option's probability, None for an unseen letter, or an Outcome."""

    verbs = frozenset({"next_token"})

    def __init__(self, script, name="org/tiny", cache=False):
        super().__init__(name, cache=cache)
        self.script, self.prompts = script, []

    def identity(self):
        return {"id": self.name, "precision": "f32"}

    def compute(self, requests):
        for index, request in enumerate(requests):
            self.prompts.append(request.prompt)
            state = re.search(r"Text: (.*)\n\nQuestion", request.prompt, re.DOTALL)[1]
            chances = self.script(state, re.findall(r"^[A-Z]\. (.*)$", request.prompt, re.MULTILINE))
            if isinstance(chances, Outcome):
                yield Outcome(index, chances.status, error=chances.error)
            else:
                yield Outcome(index, value=[p and math.log(p) for p in chances], prompt_tokens=10)


class Keywords(Backend):
    """It can only score. Each character of a name costs a nat, and each of its words that is in the text gains two.

    A name's `leaning` is added after any text but the blank.
    """

    verbs = frozenset({"score"})

    def __init__(self, leaning=None):
        super().__init__("org/keywords", cache=False)
        self.leaning = leaning or {}

    def identity(self):
        return {"id": self.name, "precision": "f32"}

    def compute(self, requests):
        for index, request in enumerate(requests):
            text, name = request.context.rpartition("Text: ")[2].splitlines()[0].split(), request.continuation
            gain = 2 * sum(word in text for word in name.split()) + self.leaning.get(name.strip(), 0) * (
                text != ["N/A"]
            )
            yield Outcome(index, value=gain - len(name) - 10.0, prompt_tokens=10)


def tickets(count, tag="ticket"):
    labels = [["card", "cash", "loan"][n % 3] for n in range(count)]
    return pd.DataFrame({"text": [f"{tag} {n} on {label}" for n, label in enumerate(labels)], "label": labels})


def by_state(**settings):
    """The state starts with the probability of yes."""

    def script(state, options):
        yes = float(state.split()[0])
        return [yes if option == "yes" else 1 - yes for option in options]

    return Scripted(script, **settings)


def nouls(chances, labels, tag="case"):
    pairs = enumerate(zip(chances, labels, strict=True))
    return [{"state": f"{p} {tag} {i}", "questions": {"now": NOW}, "answers": {"now": bool(y)}} for i, (p, y) in pairs]


def mixed(count=6, tag="Fault"):
    answers = [{"now": i % 2 == 0, "crew": ["repair", "cleaning"][i % 2], "risk": i % 3} for i in range(count)]
    return [REQUEST | {"state": f"{tag} {i}", "answers": own} for i, own in enumerate(answers)]


def local(architecture="llama", **settings):
    return tk.backend(tiny.model(architecture, **settings), tokenizer=tiny.tokenizer())
