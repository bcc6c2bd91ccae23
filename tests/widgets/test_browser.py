"""The kernel's half of the row browser: what is in the table, what a query keeps, and what an open row holds."""

import json

import pandas as pd
import pytest

import toolkit as tk
from tests import sums
from tests.decisions import helpers
from tests.shared import ROOT
from tests.tail import world
from toolkit.core.records import Reply

FIXTURES = ROOT / "tests/fixtures"
LONG = "start " + "word " * 3300 + "Needle" + " word" * 3300 + " \\boxed{103}"


def evaluated(exceptions=None, name="one", items=None, **settings):
    """Right, except on the sums that `exceptions` has a reply for, or a list with one for each sample."""

    def reply(prompt):
        number = int(prompt.split()[2])
        found = (exceptions or {}).get(number, f"\\boxed{{{number + 100}}}")
        return found.pop(0) if isinstance(found, list) else found

    return tk.evaluate(world.Scripted(reply, name), items or sums.items(12), progress=False, **settings)


def lines(browser, **query):
    """The page's lines as texts, by the first cell of each."""
    browser.query = browser.query | query
    cells = (
        [cell if isinstance(cell, str) else cell["text"] for cell in one["cells"]] for one in browser.page["lines"]
    )
    return {first: rest for first, *rest in cells}


def opened(browser, side=0):
    """The first line's texts, by their titles."""
    found = browser.read(browser.page["lines"][0]["line"])["sides"][side]
    blocks = {block["title"]: block["parts"] for block in found["asked"] + found["said"]}
    return blocks | dict(found["grading"] + found["metadata"] + found["facts"]) | {"options": found["options"]}


def test_the_table_and_its_filters_tell_wrong_answers_from_failures():
    cut = Reply("Well", finish_reason="length", tokens=1200)
    browser = tk.widgets.browse(evaluated({1: "\\boxed{7}", 2: "No idea.", 3: cut, 4: OSError("down")}))
    assert [one["name"] for one in browser.plan["columns"]] == ["id", "question", "gold", "answer", "verdict", "tokens"]
    assert lines(browser, show="counted wrong") == {
        "q1": ["What is 1 plus 100?", "101", "7", "wrong", ""],
        "q2": ["What is 2 plus 100?", "102", "", "no answer", ""],
        "q3": ["What is 3 plus 100?", "103", "", "cut off", "1,200"],
    }
    assert list(lines(browser, show="error")) == ["q4"] and opened(browser)["error"] == "down"
    assert dict(browser.page["counts"])["correct"] == 8


def test_it_sorts_numbers_by_size_and_never_pages_past_either_end():
    browser = tk.widgets.browse(evaluated({1: "\\boxed{-5}", 2: "\\boxed{9.5}", 3: "No."}), sort="id", page_size=5)
    assert list(lines(browser, start=-10)) == ["q0", "q1", "q2", "q3", "q4"]
    assert list(lines(browser, start=500)) == ["q10", "q11"]
    assert list(lines(browser, start=0, sort=3))[:3] == ["q1", "q2", "q0"]
    assert list(lines(browser, start=10, descending=True)) == ["q1", "q3"]  # what is missing is last either way


def test_search_covers_metadata_and_all_of_a_long_reply_but_not_the_server():
    items = [
        tk.Item(i.id, i.question, i.answer, metadata={"topic": "(Été" if i.id == "q5" else "x"}) for i in sums.items()
    ]
    browser = tk.widgets.browse(evaluated({3: Reply(LONG, server="http://lab:8080")}, items=items))
    assert list(lines(browser, search="(éTÉ")) == ["q5"] and not lines(browser, search="lab:8080")
    assert list(lines(browser, search="needle")) == ["q3"] and opened(browser)["Reply"] == [LONG]
    assert browser.page["lines"][0]["match"].startswith("reply: …word word word Needle")
    assert len(lines(browser, search="", groups={"topic": "x"})) == 9
    assert browser.page["scores"] == [["one", "100.0% [70.1%, 100.0%], n = 9"]]


def test_an_open_row_has_every_turn_the_thought_and_the_graders_reason():
    reply = Reply.from_content("<think>Add them.</think>So \\boxed{101.0}", tokens=30, reasoning_tokens=4)
    shots = [tk.Item("s", "What is 50 plus 100?", "150")]
    browser = tk.widgets.browse(evaluated({1: reply}, system="Be brief.", few_shot=shots))
    assert lines(browser, search="is 1 plus")["q1"][-2:] == ["30", "4"]
    row = opened(browser)
    assert (row["System prompt"], row["Thought"], row["Reply"]) == (["Be brief."], ["Add them."], ["So \\boxed{101.0}"])
    assert row["Worked examples"][0].endswith("inside \\boxed{}.\n\nAssistant: \\boxed{150}")
    assert row["reason"] == "Taken from the reply's \\boxed{}. It equals the gold answer."
    assert not {"status", "grader log"} & row.keys()


def test_samples_share_a_line_which_opens_at_the_one_that_was_filtered_for():
    run = evaluated({2: ["\\boxed{102}", "\\boxed{7}", "\\boxed{102}"]}, repeats=3, temperature=1)
    browser = tk.widgets.browse(run, show="samples disagree")
    assert browser.plan["total"] == 12 and lines(browser) == {"q2": ["What is 2 plus 100?", "102", "102 ×2, 7", "2/3"]}
    assert lines(browser, show="wrong") and opened(browser)["grader took"] == "7"
    assert browser.selection["extracted"].tolist() == ["7"]


def test_runs_stand_side_by_side_by_name_and_a_failure_disagrees_with_nothing():
    one = evaluated({1: "\\boxed{7}", 2: "\\boxed{7}", 3: OSError("down")})
    two = evaluated({2: "\\boxed{8}", 4: "\\boxed{9}"}, "two", sums.items(13))
    for source in ([one, two], tk.compare(one, two), tk.combine([one, two]), {"one": one.rows, "two": two.rows}):
        browser = tk.widgets.browse(source, show="runs disagree")
        assert browser.plan["runs"] == ["one", "two"] and sorted(lines(browser)) == ["q1", "q4"]
        assert sorted(lines(browser, show="answers differ")) == ["q1", "q2", "q4"]
        assert sorted(lines(browser, show="wrong", side=1)) == ["q2", "q4"]
    assert lines(browser, show="all", search="q12")["q12"][2:] == ["", "", "112", "correct"]
    assert tk.widgets.browse([one, one]).plan["runs"] == ["one #1", "one #2"]
    assert "Be brief." in tk.widgets.browse(tk.combine([one, evaluated(system="Be brief.")])).plan["runs"][1]


def test_answers_pair_by_question_and_by_the_options_text():
    def picking(letter, choices, question="Which?"):
        item = tk.Item("q", question, "AB"[choices.index("yes")], choices)
        return tk.evaluate(world.Scripted(lambda _: f"Answer: {letter}"), [item], progress=False)

    first = picking("A", ("yes", "no"))
    assert not lines(tk.widgets.browse([first, picking("B", ("no", "yes"))], show="answers differ"))
    assert tk.widgets.browse([first, picking("A", ("yes", "no"), "Another?")]).plan["total"] == 2


def test_a_long_context_row_shows_the_prompt_that_was_sent_also_after_reopening(tmp_path):
    model = world.Scripted(world.read)
    run = world.run(model)
    browser = tk.widgets.tail.replies(tk.open_run(run.regrade().save(tmp_path / "run.json")))
    prompts = [browser.read(line)["sides"][0]["asked"][-1]["parts"] for line in range(browser.plan["total"])]
    assert sorted(map("".join, prompts)) == sorted(model.prompts)
    evidence = set(world.planted().rows["evidence"].str.strip())
    assert sum(len(parts) == 3 and parts[1] in evidence for parts in prompts) == len(prompts) - 6
    assert len(lines(browser, groups={"length": "1500", "depth": "50"})) == 6
    assert lines(browser, groups={"length": "no document"}) and browser.page["scores"][0][1].startswith("0.0%")


def test_a_long_context_run_stored_without_its_text_says_what_to_pass():
    run = tk.open_run(FIXTURES / "tail-test-1.json")
    assert "bench=" in opened(tk.widgets.browse(run))["Window"][0]
    assert len(opened(tk.widgets.browse(run, bench=FIXTURES / "tail-benchmark-1.json"))["Prompt"]) == 3
    with pytest.raises(tk.EvalbookError, match="not tested on this benchmark"):
        tk.widgets.browse(run, bench=world.planted())


def test_mistakes_come_surest_first_with_each_options_probability():
    examples = helpers.nouls([0.6, 0.99, 0.9, 0.2], [False, False, True, False], "text")
    browser = tk.widgets.decisions.mistakes(tk.decisions.benchmark(helpers.by_state(), examples, progress=False))
    assert [cells[-1] for cells in lines(browser).values()] == ["0.99", "0.6"]
    assert opened(browser)["options"] == [["yes", "99.0%", "given"], ["no", "1.0%", "gold"]]


@pytest.mark.parametrize("pattern", ["eval-*[12].json", "tail-*1.json", "diff-*.json", "decisions/[bct]*[kng]-1.json"])
def test_every_stored_result_opens_sorts_and_exports_with_no_python_in_sight(pattern, tmp_path):
    for path in [*FIXTURES.glob(pattern)] or pytest.fail(pattern):
        run = tk.open_run(path)
        assert not tk.widgets.browse(run.rows[:0]).page["lines"]
        for browser in map(tk.widgets.browse, (run, run.rows)):
            pages = [lines(browser, sort=place) for place in range(len(browser.plan["columns"]))]
            assert all(pages) and lines(browser, search="no such text") == {} and lines(browser, search="")
            rows = [browser.read(line) for line in range(browser.plan["total"])]
            shown = json.dumps([browser.plan, browser.page, rows], allow_nan=False)
            assert [word for word in ("{'", "None", "<NA>", '"nan"', 'reply a"', "reply base") if word in shown] == []
            assert len(pd.read_csv(browser.export(tmp_path / "rows.csv"))) >= len(run.rows)


def test_an_export_has_the_selection_in_order_and_no_formula(tmp_path):
    run = evaluated({1: '=HYPERLINK("x")\r@a', 10: "+1 é"})
    browser = tk.widgets.browse(run, show="counted wrong", sort="-id")
    table = pd.read_csv(browser.export(tmp_path / "rows.csv"), encoding="utf-8-sig")
    assert table["reply"].tolist() == ["'+1 é", '\'=HYPERLINK("x")\r@a']
    assert json.loads(table["grader_log"][0])["kind"] == "integer"
    lines(browser, ticked=[0])
    assert browser.selection["id"].tolist() == [run.rows["id"][0]]


def test_a_notebook_stores_one_page_however_many_rows_there_are():
    rows = pd.DataFrame({"id": range(100_000), "correct": [True, False] * 50_000, "reply": "<b>long " * 20})
    browser = tk.widgets.browse(rows, show="counted wrong")
    assert browser.page["found"] == 50_000 and len(json.dumps(browser.get_state())) < 40_000


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("run.json", {}, "takes a run"),
        ([], {}, "takes a run"),
        (pd.DataFrame({"a": [1]}), {"show": "bad"}, "counted wrong"),
        (pd.DataFrame({"a": [1]}), {"sort": "b"}, "one of a"),
        (pd.DataFrame({"a": [1]}), {"page_size": 0}, "page_size"),
    ],
)
def test_bad_arguments_are_named(source, settings, message):
    with pytest.raises(tk.EvalbookError, match=message):
        tk.widgets.browse(source, **settings)
