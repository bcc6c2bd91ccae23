"""A made-up text with one fact a paragraph, and scripted models that write, check and answer questions on it."""

import functools
import random
import re

import toolkit as tk
from tests import tiny
from toolkit.backends import Backend
from toolkit.core.records import Outcome, Reply, as_messages
from toolkit.tail import facts

CHARACTERS = tiny.tokenizer()  # a token is a character, so a test can count with len()
FILLER = [
    "rain",
    "wind",
    "stone",
    "river",
    "cloud",
    "field",
    "grain",
    "horse",
    "cart",
    "road",
    "hill",
    "frost",
    "lamp",
    "rope",
    "sail",
    "net",
]
FACT = re.compile(r"The keeper of station (\d+) is (\w+)\.")


def story(paragraphs=120, first=0):
    draws = random.Random(first)

    def sentence():
        return " ".join(draws.choices(FILLER, k=8)).capitalize() + "."

    return "\n\n".join(
        f"{sentence()} The keeper of station {n} is Name{n}x.  {sentence()}" for n in range(first, first + paragraphs)
    )


def build(texts=None, **settings):
    defaults = {"lengths": [600, 1500], "depths": [0, 50, 100], "questions": 6, "tokenizer": CHARACTERS}
    if not (settings.keys() & {"rivals"} or settings.get("generator")) and type(settings.get("questions", 6)) is int:
        defaults["kind"] = "single"  # which `read` can answer
    return tk.tail.build([story()] if texts is None else texts, **defaults | {"progress": False} | settings)


planted = functools.cache(build)


def read(prompt):
    """The letter of the option that the document holds after the question's subject."""
    document, _, asked = prompt.rpartition("Question: ")
    options = dict(re.findall(r"^([A-F])\. (.+)$", asked, re.M))
    found = [letter for letter, text in options.items() if text in document]
    return found[0] if found else "I cannot tell."


def follow(prompt):
    """The letter that the planted facts give, for any kind. It knows their sentences, and sees only the prompt."""
    document, _, asked = prompt.rpartition("Question: ")
    question, letters = (
        asked.partition("\n")[0],
        {text: key for key, text in re.findall(r"^([A-Z])\. (.+)$", asked, re.M)},
    )

    def find(form, text, **known):
        pattern = re.sub(
            r"\\{(\w)\\}", lambda slot: known.get(slot[1], "([A-Za-z0-9]+)"), re.escape(form.partition("? ")[0])
        )
        return re.findall(pattern, text)

    found = []
    for fact, *wordings in facts.FACTS:
        found += [v for wording in wordings for x in find(wording, question) for v in find(fact, document, x=x)]
    for first, second, wording in facts.CHAINS:
        links = [y for x in find(wording, question) for y in find(first, document, x=x)]
        found += [v for y in links for v in find(second, document, y=y)]
    for fact, wording in facts.EVENTS:
        found += [str(len(find(fact, document, x=x))) for x in find(wording, question)]
    for fact, wording, pairs in facts.ASSOCIATIONS:
        for said, meant in (pair.split(": ") for pair in pairs.split("; ")):
            if wording.format(meant).startswith(f"{question} "):
                found += [name for name in letters if fact.format(said, v=name) in document]
    return letters.get(found[0], "I cannot tell.") if len(found) == 1 else "I cannot tell."


def write(prompt):
    """A writer and a checker in one."""
    if prompt.startswith("Passage:"):
        fact = FACT.search(prompt)
        return f"Question: Who keeps station {fact[1]}?\nAnswer: {fact[2]}" if fact else "Nothing to ask."
    return "1. Ada\n2. Bram\n3. Cleo\n4. Dov\n5. Edda" if "List five" in prompt else read(prompt)


class Scripted(Backend):
    """Its reply is a function of the last message: a text, a Reply, or an exception to report as an error."""

    def __init__(self, script=write, name="scripted", cache=False):
        super().__init__(name, cache=cache)
        self.script, self.requests = script, []

    @property
    def prompts(self):
        return [as_messages(request.prompt)[-1]["content"] for request in self.requests]

    def identity(self):
        return {"id": self.name}

    def compute(self, requests):
        for index, request in enumerate(requests):
            reply = self.script(as_messages(request.prompt)[-1]["content"])
            self.requests.append(request)
            if isinstance(reply, Exception):
                yield Outcome(index, "error", error=str(reply))
            else:
                yield Outcome(index, value=reply if isinstance(reply, Reply) else Reply.from_content(reply))


def run(script=read, bench=None, **settings):
    model = script if isinstance(script, Backend) else Scripted(script)
    return tk.tail.test(model, bench or planted(), **{"progress": False, "samples": 1} | settings)


def wrong(prompt):
    return "B" if read(prompt) == "A" else "A"


def sides(record):
    """The text before and after a record's evidence, which must be there once."""
    before, after = "".join(record["whole_document"]).split(record["context"])
    return before, after
