"""Each workflow asks what the first release asked, under its cache keys, and gives its numbers. A result may gain
columns, summary rows and keys, and its wording is free. pinned.py has the workflows, and recorded the fixtures."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

import toolkit as tk
from tests.mock_server import MockServer, chat
from tests.pinned import FIXTURES, TUNING, WORKFLOWS, Lab, labelled, lay_out, mark, pin
from toolkit.metrics import calibration
from toolkit.tasks.registry import NAMED

PINS = json.loads((FIXTURES / "pinned-1.json").read_text())
ROW_NAMES = ("metric", "model", "dataset", "run", "stage", "by", "length", "depth", "outcome")  # of a summary
REWORDED = "tail written"  # the writer's prompts have been improved since; its numbers are the release's
CORRECTED = {  # the release's control lent one text many times, and counted each; its fit had no best T for these nouls
    "calibrate": (".document.control.",),
    "timed benchmark": (".summary[5].ci_high", ".document.estimates.control_accuracy.ci_high"),
    "calibrate with biases": (".document.evalbook.temperatures.noul",),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    lay_out(made := tmp_path_factory.mktemp("pinned"), PINS["data"])
    return made


@pytest.fixture
def lab(folder, tmp_path, monkeypatch):
    """IFEval's cap has been corrected since; a test of its own shows that its old replies still serve.

    A calibration has gained priors since. Without them it must be the release's.
    """
    monkeypatch.setattr(calibration, "FREE", (-calibration.LIMIT, calibration.LIMIT))
    monkeypatch.setattr(calibration, "BIAS_SPREADS", (2.0,))
    monkeypatch.setitem(NAMED, "ifeval", replace(NAMED["ifeval"], max_new_tokens=512))
    monkeypatch.chdir(folder)
    return Lab(tmp_path)


def differences(old, new, tolerance=1e-6, place=""):
    """A line for each value of `old` that `new` lacks or has changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        if "columns" in old:
            old, new = ([dict(zip(t["columns"], row, strict=True)) for row in t["data"]] for t in (old, new))
            if place.endswith("summary"):
                new = [next((line for line in new if named_alike(row, line)), "no such row") for row in old]
            yield from differences(old, new, tolerance, place)
        else:
            for key, value in old.items():
                yield from differences(value, new.get(key, "nothing"), tolerance, f"{place}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, tolerance, f"{place}[{index}]")
    elif new != (pytest.approx(old, rel=tolerance, abs=tolerance / 100) if isinstance(old, float) else old):
        yield f"{place} was {old!r}, and is {new!r}"


def uncorrected(name, numbers, tolerance=1e-6):
    tolerance = 1e-4 if name == "calibrate with biases" else tolerance  # its optimiser now works on ln T
    found = differences(PINS[name]["numbers"], numbers, tolerance)
    return [line for line in found if not line.startswith(CORRECTED.get(name, ()))]


def named_alike(old, new):
    return all(new.get(name) == old[name] for name in ROW_NAMES if name in old)


def test_the_comparison_allows_additions_and_nothing_else():
    def result(columns, *data):
        return {"summary": {"columns": columns.split(), "data": data}}

    old = result("metric value", ["accuracy", 0.5])
    assert not list(differences(old, result("n metric value", [2, "score", 0.1], [2, "accuracy", 0.5]) | {"more": 1}))
    for new in [result("metric value", ["accuracy", 0.501]), result("metric", ["accuracy"]), result("metric"), {}]:
        assert len(list(differences(old, new))) == 1


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_workflow_gives_the_releases_requests_keys_and_numbers(name, lab):
    pinned, numbers = PINS[name], lab.run(name)
    if name == REWORDED:
        assert uncorrected(name, numbers) == []
        return
    if pinned["shortest request"]:  # in full, so that a failure shows what changed
        assert pinned["shortest request"] in json.loads(json.dumps(lab.requests))
    assert set(map(mark, lab.requests)) == set(pinned["requests"])
    assert len(lab.requests) <= len(pinned["requests"])
    if pinned["keys"]:
        assert {key[:8] + key[64:] for key in lab.entries()} >= set(pinned["keys"])
    assert uncorrected(name, numbers, 1e-3 if lab.passes else 1e-6) == []


@pytest.mark.parametrize("name", [name for name in WORKFLOWS if PINS[name]["keys"] and name != REWORDED])
def test_the_releases_cache_answers_all_but_failed_and_timed_requests(name, lab):
    with closing(sqlite3.connect(lab.cache / "results.sqlite")) as store:
        store.executescript((FIXTURES / "pinned-cache-1.sql").read_text())
    assert uncorrected(name, lab.run(name)) == []
    allowed = PINS[name]["asked again"] if name.startswith(("failed", "timed")) else []
    assert (sorted(map(mark, lab.requests)), lab.passes) == (allowed, 0)


def test_under_ifevals_higher_cap_only_the_replies_that_were_cut_are_asked_again():
    rule = {"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]}
    items = [tk.Item(ending, ending, "followed", metadata=rule) for ending in ("stop", "length")]
    task = replace(NAMED["ifeval"], loader=items)
    with MockServer(lambda request: chat("Yes", request.prompt)) as mock:
        for own in (replace(task, max_new_tokens=512), task):
            tk.evaluate(tk.backend("mock", server=mock.url), own)
    assert [(sent.prompt, sent.body["max_tokens"]) for sent in mock.requests[2:]] == [("length", 1280)]


@pytest.mark.parametrize("name", PINS["saved"])
def test_a_run_that_the_release_saved_opens_with_its_numbers(name, tmp_path):
    run = tk.open_run(FIXTURES / name)
    run.save(tmp_path / "again.json")
    for opened in (run, tk.open_run(tmp_path / "again.json")):
        assert list(differences(PINS["saved"][name], pin(opened))) == []
    assert "toprule" in run.to_latex() and run.methods()


def test_the_releases_single_file_adapter_is_applied_and_its_checkpoint_is_continued(lab, tmp_path):
    stored = shutil.copytree(FIXTURES / "decisions", tmp_path / "stored")
    output = stored / "tuned-1.safetensors"
    score = lab.local(adapter=output).score([("One", " two")])
    assert score != lab.local().score([("One", " two")])
    tuning = tk.decisions.tune(lab.local(), labelled(4, "Seen"), output=output, resume=True, **TUNING)
    assert tuning.document["report"]["resumed_from"].endswith("step-000001")
    assert list(differences(PINS["tuned"], pin({"steps": tuning.rows, "score": score}), 1e-4)) == []


def test_a_checkpoint_of_a_later_release_is_refused_and_not_passed_over_as_damaged(lab, tmp_path):
    stored = shutil.copytree(FIXTURES / "decisions", tmp_path / "stored")
    progress = stored / "tuned-1.checkpoints/step-000001/progress.json"
    progress.write_text(json.dumps(json.loads(progress.read_text()) | {"version": 99}))
    with pytest.raises(tk.EvalbookError, match="format version 99"):
        tk.decisions.tune(
            lab.local(), labelled(4, "Seen"), output=stored / "tuned-1.safetensors", resume=True, **TUNING
        )
