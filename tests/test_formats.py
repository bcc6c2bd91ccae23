"""Each format in docs/formats.md has a fixture, as it was released. It must keep opening, and is never rewritten."""

import json
import re
import shutil

import pytest

import toolkit as tk
from tests import tiny
from tests.shared import ROOT
from toolkit.runs.result import KINDS

FIXTURES = ROOT / "tests/fixtures"
HEADLINES = {
    "eval-labelled-3.json": "1 overridden; corrected by 4 labels",
    "eval-agreement-3.json": "the grader agreed with 100.0% [51.0%, 100.0%] of 4 labels",
    "tail-benchmark-3.json": "12 questions on planted facts, in 36 windows",
    "eval-judged-2.json": "writer on data: score 0.625",
    "eval-pairwise-2.json": "3 models, judged by reader: c is rated highest, +0.73",
    "tail-comparison-2.json": "against steady: fading -50.0 [-98.5, +48.5], p = 0.5",
    "tail-breakdown-2.json": "fading on the grid, by kind: 1 group, macro average 50.0%",
    "diff-location-2.json": "restoring layer 1 mlp undoes 68.3% [59.9%, 76.7%] of the change",
    "diff-scan-2.json": "1 flagged ('wab') on 8 of 155 words and 1 phrase",
    "decisions/benchmark-names-2.json": "by names, calibrated: 100.0% [61.0%, 100.0%] of 6 right",
    "decisions/calibration-2.json": "by names: temperature 0.871; NLL 2.037 to 0.218",
    "decisions/tuning-2.json": "loss 1.206",
    "eval-run-2.json": "mock on sums: 2/3 correct",
    "eval-state-2.json": "mock on sums: 2/3 correct",
    "eval-comparison-2.json": "other minus mock in words: -",
    "diff-audit-2.json": "other against mock on custom: 1 inconclusive",
    "eval-run-1.json": "mock on data: 2/5 correct, 40.0% [11.8%, 76.9%]",
    "eval-state-1.json": "mock on sums: 2/5 correct",
    "eval-comparison-1.json": "+60.0 points [-11.1, +96.8], p = 0.25",
    "eval-study-2.json": "2 models on 1 task, in 2 settings",
    "eval-breakdown-2.json": "a on data, by level: 2 groups, macro average 75.0%",
    "eval-sequential-2.json": "; settled after 8 of 40 questions",
    "eval-overview-1.json": "2 models on 1 task",
    "tail-benchmark-1.json": "2 questions on planted facts, in 8 windows",
    "tail-test-1.json": "100.0% [34.2%, 100.0%] over the grid; effective length at least 600 tokens",
    "diff-report-1.json": "1 changed, 2 inconclusive",
    "decisions/benchmark-1.json": "of 4 right, NLL 0.574, ECE 0.250",
    "decisions/benchmark-2.json": "of 4 right, NLL 0.562, ECE 0.000",
    "decisions/calibration-1.json": "temperature 2; NLL 0.655 to 0.562",
    "decisions/comparison-1.json": "on 4 questions: accuracy +0.0 points, NLL +0.000, ECE -0.172",
    "decisions/tuning-1.json": "tuned for 2 steps: loss 0.976",
}


@pytest.mark.parametrize("name", HEADLINES)
def test_it_opens_whole_and_a_later_version_is_refused_by_name(name, tmp_path):
    run = tk.open_run(FIXTURES / name)
    assert HEADLINES[name] in run.headline
    for table in (run.rows, run.summary, *run.tables.values()):  # as pandas 2 spells what is missing
        assert not table.map(lambda cell: isinstance(cell, str) and cell in ("None", "nan", "<NA>")).any(axis=None)
    assert "<img" in run._repr_html_() and "toprule" in run.to_latex() and len(run.methods()) > 100
    document = json.loads((FIXTURES / name).read_text())
    (document if "version" in document else document["evalbook"])["version"] = 99
    (tmp_path / "later.json").write_text(json.dumps(document))
    with pytest.raises(tk.EvalbookError, match=r"later\.json has format version 99"):
        tk.open_run(tmp_path / "later.json")


def test_the_page_names_the_fixtures_and_every_kind_of_run_has_one():
    table = re.findall(r"^\|.*", (ROOT / "docs/formats.md").read_text(), re.M)[2:]
    named = {name for row in table for name in re.findall(r"`(.+?)`", row.split("|")[-2])}
    assert named >= HEADLINES.keys() and all((FIXTURES / name).exists() for name in named)
    runs = [tk.open_run(FIXTURES / name) for name in HEADLINES]
    assert {run.kind for run in runs} == KINDS.keys()


def test_a_version_1_adapter_is_applied_and_a_later_one_is_refused_by_name(tmp_path):
    def score(adapter=None):
        return tk.backend(tiny.model(), tokenizer=tiny.tokenizer(), adapter=adapter).score([("ab", "cd")])

    folder = shutil.copytree(FIXTURES / "decisions/adapter-1", tmp_path / "later")
    sidecar = json.loads((folder / "identity.json").read_text()) | {"weights": None}  # torch may draw other weights
    (folder / "identity.json").write_text(json.dumps(sidecar))
    assert score(folder) != score()
    (folder / "identity.json").write_text(json.dumps(sidecar | {"schema_version": 99}))
    with pytest.raises(tk.EvalbookError, match=r"identity\.json has schema_version 99"):
        score(folder)
