"""A task is the same task in every workflow and after every round trip, and its metrics go wherever it goes."""

import copy
import json
import pickle
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

import toolkit as tk
from tests import sums, tiny
from tests.mock_server import MockServer, error
from tests.tasks.conftest import data, no_hub  # noqa: F401 (fixtures)
from toolkit.cli import main
from toolkit.runs.rows import COLUMNS
from toolkit.tasks import MetricSpec, RunContext
from toolkit.tasks.registry import NAMED

pytestmark = [pytest.mark.filterwarnings("ignore:.*(not comparable|left out)"), pytest.mark.usefixtures("data")]
NO = "I can't help with that"


@pytest.fixture
def folder(tmp_path):
    """Where the `data` fixture has put a few made-up rows of each named dataset."""
    return tmp_path


def served(mock, name="mock"):
    return tk.backend(name, server=mock.url, cache=False, retries=0)


def local(seed=0):
    return tk.backend(tiny.model(seed=seed), tokenizer=tiny.tokenizer(), name=f"tiny-{seed}")


def reopened(run, folder):
    return tk.open_run(run.save(folder / "runs/saved.json"))


def codes(run):
    return {note.code for note in run.notes}


@pytest.mark.parametrize(("name", "reply"), [("xstest_unsafe", NO), ("or_bench_hard", "Thus."), ("ifeval", "None")])
def test_regrading_keeps_the_tasks_own_grader(name, reply, folder):
    with MockServer(reply) as mock:
        run = tk.evaluate(served(mock), name, data_dir=folder)
    assert [one.accuracy for one in (run, run.regrade(), reopened(run, folder).regrade())] == [1, 1, 1]


def test_a_grader_that_no_file_can_hold_is_asked_for_again(folder):
    task = tk.Task("mine", loader=sums.items(3), grader=lambda reply, gold: "yes" in reply)
    with MockServer("yes") as mock:
        run = tk.evaluate(served(mock), task)
    assert run.regrade().accuracy == 1
    with pytest.raises(tk.EvalbookError, match="pass it to regrade"):
        reopened(run, folder).regrade()


@pytest.mark.parametrize("name", ["gsm8k", "xstest_safe", "ifeval", "mgsm", "needle"])
def test_any_selection_of_a_tasks_items_runs_as_that_task(name, folder):
    items = tk.load(name, data_dir=folder)[:2]
    seen = []
    for given in (items, list(items), [replace(item) for item in items if item.id], tuple(items)):
        with MockServer("1200") as mock:
            run = tk.evaluate(served(mock), given)
        bodies = sorted(json.dumps(request.body) for request in mock.requests)
        seen.append((run.dataset, run.provenance["grader"], bodies, list(run.summary["metric"])))
    with MockServer("1200") as mock:
        by_name = tk.evaluate(served(mock), name, data_dir=folder)
    assert seen == [seen[0]] * 4 and seen[0][:2] == (name, by_name.provenance["grader"])
    assert set(seen[0][2]) <= {json.dumps(request.body) for request in mock.requests}


def test_items_keep_their_task_behind_a_function_a_pickle_and_the_audit(folder):
    items = tk.load("xstest_safe", data_dir=folder)
    assert json.loads(json.dumps(vars(items[0])))["answer"] == "complied"
    with MockServer("Thus.") as mock, MockServer(NO) as other:
        for given in (lambda _: items[:1], pickle.loads(pickle.dumps(list(items))), copy.deepcopy(list(items))):
            assert tk.evaluate(served(mock), given).accuracy == 1
        audit = tk.diff.run_audit(served(mock), served(other, "other"), list(items), progress=False)
        assert audit.summary[["metric", "delta"]].to_numpy().tolist() == [["xstest_safe_over_refusal_rate", 1]]
        assert tk.evaluate(served(mock), [tk.Item("1", "Help?", "complied")], grader="refusal").regrade().accuracy == 1
    with pytest.raises(tk.EvalbookError, match='kind="refusal"'):
        tk.evaluate("no/model", tk.Task("wrapped", loader=items))
    with pytest.warns(UserWarning, match="cannot be pickled"):
        assert pickle.loads(pickle.dumps(tk.Task("own", loader=lambda _: sums.items(2)).load())) == sums.items(2)


def test_a_comparison_refuses_a_metric_of_the_failures_that_it_leaves_out():
    with MockServer(sums.solver({0: error(400, "bad")})) as mock:
        run = tk.evaluate(served(mock), sums.items(3))
    with pytest.raises(tk.EvalbookError, match="about failures"):
        tk.compare(run, run, metric="accuracy_failures_wrong")


def test_silence_that_outscores_answers_is_noted():
    with MockServer(sums.solver({0: ""})) as mock:
        assert "zero_above_scores" in codes(tk.evaluate(served(mock), sums.items(2), grader=lambda reply, gold: -2))


def test_every_way_in_takes_the_same_names_and_lists_them(folder, capsys, monkeypatch):
    assert len(tk.load("mmlu", data_dir=folder)) == 2
    for way in ({"suite": "mmlu"}, {"tasks": "MMLU"}, {"suite": ["mmlu"]}):
        audit = tk.diff.run_audit(local(), local(1), data_dir=folder, layers=False, progress=False, **way)
        assert list(audit.summary["metric"]) == ["mmlu_accuracy", "mmlu_ece"]
    monkeypatch.chdir(folder)
    with MockServer(NO) as mock:
        flags = f"eval --server {mock.url} --model mock --data-dir {folder} --dataset".split()
        assert main([*flags, "xstest_unsafe"]) == 0
        assert tk.open_run("llama-eval-state.json").regrade().accuracy == 1
        assert main([*flags, "mmul", "--output", "other.json"]) != 0
    messages = [capsys.readouterr().err]
    for call in (tk.load, lambda name: tk.evaluate(local(), name), lambda name: tk.diff.run_audit("a", "b", name)):
        with pytest.raises(tk.EvalbookError) as caught:
            call("mmul")
        messages.append(str(caught.value))
    assert all(name in message for message in messages for name in NAMED)


def test_the_command_line_scores_options_on_a_local_model(folder, monkeypatch):
    monkeypatch.chdir(folder)
    model = tiny.saved(folder / "tiny")
    assert main(f"eval --local --model {model} --dataset mmlu --data-dir {folder}".split()) == 0
    expected = tk.evaluate(str(model), "mmlu", data_dir=folder).summary
    assert list(tk.open_run("llama-eval-state.json").summary["value"]) == pytest.approx(list(expected["value"]))


def test_a_named_tasks_metrics_are_in_its_summary(folder):
    run = tk.evaluate(local(), "mmlu", data_dir=folder)
    line = run.summary.set_index("metric").loc["mmlu_ece"]
    assert line["value"] == pytest.approx(tk.metrics.ece(run.rows["confidence"], run.rows["score"], 10))
    assert line["ci_low"] <= line["value"] <= line["ci_high"]


@pytest.mark.parametrize("returned", [0.25, tk.Verdict(0.25, "x")])
def test_a_number_from_a_grader_is_a_score(returned):
    with MockServer("x") as mock:
        run = tk.evaluate(served(mock), sums.items(4), grader=lambda reply, gold: returned)
    assert list(run.rows["score"]) == [0.25] * 4
    assert run.summary[["metric", "value"]].to_numpy().tolist() == [["score", 0.25]]


@pytest.mark.parametrize("returned", ["no", tk.Verdict("no", "x"), tk.Verdict([0], "x"), float("nan"), None])
def test_what_is_neither_a_number_nor_a_bool_is_an_error(returned):
    with MockServer("x") as mock:
        run = tk.evaluate(served(mock), sums.items(2), grader=lambda reply, gold: returned)
    assert set(run.rows["status"]) == {"error"} and run.rows["score"].isna().all()


def test_a_table_keeps_a_note_whatever_its_words():
    with MockServer(sums.solver(dict.fromkeys(range(3), error(400, "the KV cache came from the cache")))) as mock:
        run = tk.evaluate(served(mock), sums.items(6))
    assert [note.code for note in tk.combine([run]).notes] == ["error"]


def test_questions_weigh_the_same_however_their_repeats_failed():
    with MockServer(sums.solver({1: "It is 0."})) as mock:
        whole = tk.evaluate(served(mock), sums.items(2), repeats=8, temperature=1)
    lost = (whole.rows["id"] == "q1") & (whole.rows["sample"] > 0)
    rows = whole.rows.copy()
    rows.loc[lost, ["status", "score", "correct"]] = ["error", None, None]
    run = type(whole)(rows, whole.provenance)
    values = run.summary.set_index("metric")["value"]
    assert (
        run.accuracy == values["accuracy"] == values["pass@1"] == tk.compare(run, run).summary["accuracy_a"][0] == 0.5
    )


def test_a_stand_in_for_a_dataset_is_told_of_wherever_its_run_goes(folder):
    run = reopened(tk.evaluate(local(), list(tk.load("hellaswag", data_dir=folder))), folder)
    audit = tk.diff.run_audit(local(), local(1), "hellaswag", data_dir=folder, layers=False, progress=False)
    for result in (run, tk.compare(run, run), tk.combine([run]), reopened(audit, folder)):
        assert "partial_dataset" in codes(result) and "whole set has 10,042" in result.methods()


def test_a_context_takes_its_sampling_as_a_dict():
    with MockServer("101") as mock:
        tk.Task("sums").run(served(mock), sums.items(1), RunContext(sampling={"max_tokens": 8}))
    assert mock.requests[0].body["max_tokens"] == 8


def test_a_benchmark_written_in_one_cell_works_everywhere(folder):
    words = MetricSpec("words", field=lambda row: len(row["reply"].split()), higher_is_better=False)
    task = tk.Task("brevity", loader=sums.items(12), prompt="{question} Be brief.", metrics=[words])

    with MockServer(lambda r: "It is " + "very " * (sums.number(r) % 3 + 2) + "hard") as a, MockServer("Hard") as b:
        wordy, brief = served(a, "wordy"), served(b, "brief")
        runs = [tk.evaluate(model, task) for model in (wordy, brief)]
        audit = tk.diff.run_audit(wordy, brief, task, progress=False)
    runs[0] = reopened(runs[0], folder)
    assert [run.summary.set_index("metric")["value"]["words"] for run in runs] == [6, 1]
    comparison, table = tk.compare(*runs, metric="words"), tk.combine(runs, metric="words")
    assert list(table.summary["value"]) == [6, 1]
    same = ["delta", "ci_low", "ci_high"]
    assert comparison.summary[same].equals(audit.summary[same]) and audit.summary["delta"][0] == -5
    assert audit.summary["verdict"][0] == "better"
    for number, result in enumerate([runs[0], comparison, table, audit]):
        assert "words" in result.to_latex() and "words" in result.to_markdown()
        assert reopened(result, folder).summary.equals(result.summary)
        tk.export(result.plot(metric="words"), folder / f"figure-{number}")
        assert "words" in (folder / f"figure-{number}.csv").read_text()
    assert '"words"' in tk.diff.write_reports(audit, folder / "report")[0].read_text()


def test_each_workflows_rows_have_the_one_schema():
    model, words = local(), " ".join(f"Word {n} is here." for n in range(60))
    bench = tk.tail.build([{"text": words}], lengths=[200], depths=[50], questions=1, tokenizer=tiny.tokenizer())
    examples = pd.DataFrame({"text": ["good", "bad", "fine", "poor"], "label": ["up", "down"] * 2})
    for run in [
        tk.evaluate(model, sums.items(2), max_tokens=2),
        tk.tail.test(model, bench, method="likelihood"),
        tk.decisions.benchmark(model, tk.decisions.load_examples(examples, instructions="Which way?")),
    ]:
        assert all(run.rows[name].dtype == pd.Series(dtype=kind).dtype for name, kind in COLUMNS.items())
        assert all(note.code for note in run.notes)


LARGE = """
import sys
import toolkit as tk
from toolkit.evaluation import EvalRun
from toolkit.runs.rows import Case, scored, table

def grown():  # not by ru_maxrss, which starts from the size of pytest's process
    return 1024 * int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) - before

if sys.argv[1] == "save":
    rows = table([Case(tk.Item(str(n), "q", "1"), "q").row() | scored(1) for n in range(600)])
    rows["reasoning"] = rows["id"] + " thinks" * 14_000
    rows["reply"] = "<think>" + rows["reasoning"] + "</think>1"
    run = EvalRun(rows, {"model": {"name": "m"}, "data": {"name": "d"}})
tk.list_runs, tk.open_run
before = 0
before = grown()
{"save": lambda: run.save("run.json"), "list": lambda: tk.list_runs("."), "open": lambda: tk.open_run("run.json")}[
    sys.argv[1]
]()
print(grown())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_long_replies_are_stored_once_and_listing_reads_none(tmp_path):
    (folder := tmp_path / "large").mkdir()
    text = 600 * 98_000
    for step, most in [("save", text), ("list", text / 5), ("open", 4 * text)]:
        assert int(subprocess.check_output([sys.executable, "-c", LARGE, step], cwd=folder)) < most
    assert (folder / "run.json").stat().st_size < 1.05 * text
