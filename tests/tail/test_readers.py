"""Readers that know nothing of how facts are planted, on the exported records and on what a server is sent."""

import functools
import re

import pytest

import toolkit as tk
from tests.mock_server import MockServer
from tests.tail.world import CHARACTERS, story
from toolkit.graders import RuleGrader

NAME = r"\b(?:[BDFGKLMNPRSTVZ][aeiou])(?:[a-z][aeiou]){2}[klnrs]\b"
KINDS = [None, "no_overlap", "multi_hop", "count"]
CHEATS = {  # the least of this wins, given an option and the places where it is
    "most frequent": lambda option, places: -len(places),
    "first": lambda option, places: min(places, default=10**9),
    "last": lambda option, places: -max(places, default=0),
    "longest": lambda option, places: -len(option),
    "no document": lambda option, places: option,
}


@functools.cache
def bench(kind):
    """All else is at its default, so ten questions leave a set unfinished."""
    text = re.sub(r"station (\d+)", lambda found: f"station {int(found[1]) % 7}", story())  # the options of a count
    return tk.tail.build(text, lengths=[1500], depths=[0, 60], kind=kind, tokenizer=CHARACTERS)


def cheating(rank, document, options):
    places = {option: [found.start() for found in re.finditer(rf"\b{option}\b", document)] for option in options}
    return min(options, key=lambda option: rank(option, places[option]))


def following(document, question, options):
    """From the question's name, through the sentences that hold it, to an option."""
    [name] = re.findall(NAME, question)
    said = [sentence for sentence in document.split(".") if name in sentence]
    if set(options) == set("123456"):
        return str(len(said))
    [sentence] = said
    if found := [option for option in options if option in sentence]:
        return found[0]
    [link] = set(re.findall(NAME, sentence)) - {name}
    return following(document.replace(sentence, ""), link, options)


def parts(prompt):
    document, _, asked = prompt.rpartition("Question: ")
    return document, asked.partition("\n")[0], re.findall(r"^[A-F]\. (.+)$", asked, re.M)


def served(kind, reader):
    def reply(request):
        document, question, options = parts(request.prompt)
        return "ABCDEF"[options.index(reader(document, question, options))] if document else "A"

    with MockServer(reply) as server:
        model = tk.backend("mock", server=server.url)
        result = tk.tail.test(model, bench(kind), samples=1, progress=False)
    assert set(result.rows["status"]) == {"ok"}
    return result, [parts(request.prompt) for request in server.requests]


def exported(kind):
    for record in bench(kind).to_tail():
        asked = record["QA"]
        options = list(asked["options"].values())
        yield "".join(record["whole_document"]), asked["question"], options, asked["options"][asked["answer"]]


@pytest.mark.parametrize("kind", KINDS)
def test_cheats_are_within_ten_points_of_chance(kind):
    result, prompts = served(kind, lambda document, _, options: cheating(CHEATS["first"], document, options))
    assert (
        result.summary.query("by in ['cell', 'no_document', 'evidence_only']")["accuracy"] - 1 / 6
    ).abs().max() < 0.1
    rights = {question: right for _, question, _, right in exported(kind)}
    for cases in (list(exported(kind)), [(*asked, rights[asked[1]]) for asked in prompts]):
        for name, rank in CHEATS.items():
            hits = [cheating(rank, document, options) == right for document, _, options, right in cases]
            assert abs(sum(hits) / len(hits) - 1 / 6) < 0.1, name


@pytest.mark.parametrize("kind", [None, "multi_hop", "count"])
def test_following_the_names_is_always_right(kind):
    assert all(following(*asked) == right for *asked, right in exported(kind))
    assert served(kind, following)[0].rows["correct"].all()


@pytest.mark.parametrize("reply", ["3", "3.", "**3**"])
def test_a_bare_count_names_its_option(reply):
    item = tk.Item("1", "How many races did Fimeter win?", "B", choices=("1", "3", "2"))
    assert RuleGrader("choice")(reply, item).correct
