import json
import re

import pytest

import toolkit as tk
from tests import tiny
from tests.mock_server import MockServer
from tests.tail.world import CHARACTERS, FACT, Scripted, build, read, story, write
from toolkit.core.records import Reply
from toolkit.tail import writer
from toolkit.tail.checks import Checker
from toolkit.tail.phrases import blanks, rivals, round_statements
from toolkit.tail.questions import Question
from toolkit.tail.support import unsupported

PROSE = (
    "The wardens of the marsh must yearly repair the northern sluice. It stands beyond an old mill, below the tower of "
    "the parish church, and we see it from the high road. This was built by the county surveyor, in a hard winter."
)
ASKED, WHO = "What must the wardens of the marsh yearly repair?", "Who must yearly repair the northern sluice?"


def turning(prompt):
    return f"Question: {WHO}" if prompt.endswith("sluice.\nAsk for: the wardens of the marsh") else write(prompt)


def drafted(script, passage=PROSE):
    return writer.write(Scripted(script), [(0, passage)], 0, seed=1, max_tokens=None)


def test_a_plain_statement_is_turned_into_a_question_whose_options_are_all_in_the_passage():
    [draft] = drafted(turning)
    assert (draft.question.question, draft.question.right) == (WHO, "the wardens of the marsh")
    assert len(set(draft.question.choices)) == 6 and all(option in PROSE.lower() for option in draft.question.choices)


@pytest.mark.parametrize(
    "statement",
    [
        "These wardens of the marsh must yearly repair the northern sluice.",
        "If the wardens of the marsh were paid, the county would repair the northern sluice.",
        "The wardens of the marsh do not yearly repair the northern sluice.",
        "Must the wardens of the marsh yearly repair the northern sluice?",
        "The attempt has, in every dry season, failed to repair the northern sluice.",
        "Notes On The Marsh And Its Wardens For the Northern Gazette.",
        "Die Wärter der Marsch müssen jedes Jahr die nördliche Schleuse ausbessern.",
    ],
)
def test_a_sentence_that_is_not_a_plain_statement_has_no_blank(statement):
    assert blanks(PROSE) and not blanks(f"{statement} {PROSE.partition('. ')[2]}")


def test_a_phrase_that_may_be_right_too_is_no_rival():
    more = " It has an iron sluice. Yearly the marsh wardens repair the sea wall too."
    assert rivals(PROSE + more, "the northern sluice") == rivals(PROSE, "the northern sluice")
    assert "an iron gate" in rivals(PROSE + " It has an iron gate.", "the northern sluice")


def test_a_passage_grows_round_a_statement_until_it_has_rivals_and_is_tried_first():
    text = f"{story(20)}\n\n{PROSE}"
    [(start, end)] = round_statements(text, 600, seed=1)
    assert text[start:end].endswith(PROSE) and not list(round_statements(text, 70, seed=1))

    def script(prompt):
        key = re.search(r"^([A-F])\. the wardens", prompt, re.M)
        return turning(prompt) if not key else key[1] if PROSE in prompt else "I cannot tell."

    bench = build([text], generator=Scripted(script), questions=1, lengths=[2400])
    assert bench.candidates["question"].tolist() == [WHO]


def test_a_key_that_stands_out_by_its_length_is_dropped():
    passage = "The keeper of station 0 is tall Ned from across the bay and the far hills."
    reply = "Question: Who keeps station 0?\nAnswer: tall Ned from across the bay and the far hills"
    [draft] = drafted(lambda prompt: write(prompt) if "List five" in prompt else reply, passage)
    assert "its length" in draft.fault[1]


@pytest.mark.parametrize(
    ("question", "answer", "why"),
    [
        (ASKED, "the southern sluice", "not in the passage"),
        (ASKED, "an old mill", "too little"),
        ("What must they yearly repair?", "the northern sluice", '"they"'),
        ("What does the author say the wardens repair?", "the northern sluice", '"the author"'),
        ("What must be repaired?", "the northern sluice", "too little"),
        ("What is the main danger that wardens of the marsh repair?", "the northern sluice", "says what"),
        ("Who are the wardens of the marsh?", "the northern sluice", "another part"),
        ("What must the wardens of the marsh never repair yearly?", "the northern sluice", "says what|negation"),
        ("What must the wardens of the marsh not repair?", "the northern sluice", "negation"),
    ],
)
def test_a_question_that_its_passage_does_not_bear_out_is_dropped_with_the_reason(question, answer, why):
    [draft] = drafted(lambda _: f"Question: {question}\nAnswer: {answer}")
    assert draft.question is None and draft.fault[0] == "invalid" and re.search(why, draft.fault[1])


@pytest.mark.parametrize(
    ("passage", "question", "answer"),
    [
        (PROSE, "What is repaired yearly by the wardens of the marsh?", "Northern sluice"),
        (
            "The wardens, by an old custom of parishes, must open the sluice.",
            "Who must open the sluice?",
            "the wardens",
        ),
        ("The US fleet could not\nreach  Lisbon in 1917.", "Which port couldn't the US fleet reach in 1917?", "Lisbon"),
        ("Der Hafen wurde 1871 von Agnes Roth gebaut.", "Wer hat 1871 den Hafen gebaut?", "Agnes Roth"),
        ("Le vieux pont fut détruit par une crue.", "Par quoi le vieux pont fut-il détruit ?", "une crue"),
        ("Старый мост построила Анна Рот.", "Кто построил старый мост?", "Анна Рот"),
        ("那年下雨。李明建造了北方的港口。", "谁建造了北方的港口？", "李明"),
    ],
)
def test_sound_questions_pass_in_any_language(passage, question, answer):
    assert unsupported(question, answer, passage) is None


def test_a_server_that_thinks_writes_in_another_language():
    def script(request):
        if "List five" in request.prompt:
            return "<think>Namen.</think>1. Ada\n2. Bram\n3. Cleo\n4. Dov\n5. Edda"
        if found := re.search(r"^Passage: .*?Schleuse (\d+) wird von (\w+) ", request.prompt):
            return f"<think>Question: Wer?</think>Question: Wer bedient die Schleuse {found[1]}?\nAnswer: {found[2]}"
        return read(request.prompt)

    text = "\n\n".join(f"Die Schleuse {n} wird von Name{n}x bedient. Im Tal regnet es lange." for n in range(60))
    with MockServer(script) as mock:
        bench = build([text], generator=tk.backend("w", server=mock.url), questions=3)
    assert bench.rows["question"].str.startswith("Wer bedient").tolist() == [True] * 3


def test_a_full_set_of_options_is_kept_as_the_writer_gave_it():
    options = ["Ada", "Bram", "Cleo", "Dov", "Edda", "Name0x"]
    reply = json.dumps({"question": "Who keeps station 0?", "options": options, "answer": "F"})
    [draft] = drafted(lambda _: reply, story(1))
    assert sorted(draft.question.choices) == options and draft.question.right == FACT.search(story(1))[2]


def test_a_reply_that_is_cut_off_is_a_failure_though_its_answer_was_given():
    [draft] = drafted(lambda _: Reply("Question: What must the ward", finish_reason="length"))
    assert draft.fault[0] == "failed" and draft.question is None


def test_a_checker_that_can_score_picks_by_likelihood_per_character():
    model = tk.backend(tiny.model(), tokenizer=CHARACTERS)
    checker = Checker(model, [PROSE, story(2)], 1, None)
    choices = ("Ada", "Bramwell", "Cleo", "Dov", "Edda", "Finn")
    scores = model.score((f"Question: {ASKED}\nAnswer:", f" {choice}") for choice in choices)
    best = max(zip((score / len(c) for score, c in zip(scores, choices, strict=True)), "ABCDEF", strict=True))[1]
    faults = checker.faults({key: Question(ASKED, choices, key, PROSE, 0) for key in "ABCDEF"})
    assert checker.method == "likelihood"
    assert [key for key, fault in faults.items() if fault[0] == "no_document"] == [best]
