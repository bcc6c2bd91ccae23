"""ster's commands, from examples to a tuned and calibrated answer, with their exit codes."""

import io
import json
import os
import shlex
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

import toolkit as tk
from tests import tiny
from tests.decisions.helpers import FIXTURES, NOW, REQUEST, mixed, tickets
from tests.mock_server import MockServer
from tests.shared import ROOT
from toolkit.cli import main

BENCHMARK = "decisions benchmark --model ./absent --examples all.json --output out.json"
SPLIT = "decisions split --examples all.json --seed 1 --train-output train.json --holdout-output test.json"
FETCH = "decisions fetch --dataset org/set --config c --split train --text-field t --label-field l"
FETCH += " --question-id q --instructions i --output o.json"
SYNTHESIZE = "decisions synthesize --schema schema.json --generator-model w --retry-multiplier 1 --temperature 1"
SYNTHESIZE += " --max-tokens 9 --output o.json"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    schema = {"domain": "faults", "questions": {"now": NOW}}
    for name, content in [("all", {"examples": mixed(6)}), ("request", REQUEST), ("schema", schema)]:
        Path(f"{name}.json").write_text(json.dumps(content))

    def run(line):
        try:
            code = main(shlex.split(line))
        except SystemExit as exit:
            code = exit.code
        out, err = capsys.readouterr()
        return code, out and json.loads(out), err

    return run


def test_from_a_split_to_a_tuned_and_calibrated_answer(run, monkeypatch):
    tiny.saved("m")
    sides = {"train": {"path": "train.json", "examples": 3}, "holdout": {"path": "test.json", "examples": 3}}
    assert run(f"{SPLIT} --holdout 0.5")[:2] == (0, sides | {"seed": 1})
    code, tuned, _ = run(
        "tune decide --model m --examples train.json --output x.safetensors --epochs 1 --checkpoint-every 2"
    )
    assert (code, tuned["path"], tuned["report"]) == (
        0,
        "x.safetensors",
        json.loads(Path("x.json").read_text())["train"],
    )
    model = "--model m --adapter x.safetensors"
    code, fit, _ = run(f"calibrate {model} --examples test.json --output cal.json --ece-bins 5")
    assert (code, fit) == (0, json.loads(Path("cal.json").read_text()))
    code, found, err = run(
        f"decisions benchmark {model} --calibration cal.json --examples test.json --output b.json --ece-bins 5"
    )
    assert (code, found) == (0, json.loads(Path("b.json").read_text()))
    assert found["metrics"] == pytest.approx(fit["after"]) and (found["adapter"], found["calibration"]) == (
        "x.safetensors",
        "cal.json",
    )
    assert err.splitlines()[:3] == [f"benchmarking example {i} of 3" for i in (1, 2, 3)] and "overlap" in err
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(REQUEST).encode())))
    code, answer, _ = run(f"decide {model} --calibration cal.json --request - --explain --output a.json")
    assert (code, answer) == (0, json.loads(Path("a.json").read_text())) and answer["temperature"] == fit["temperature"]
    assert list(run("decide --model m --request request.json --chat-template off")[1].items())[:3] == [
        ("model", "m"),
        ("revision", None),
        ("chat_template", "off"),
    ]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_from_a_table_to_the_comparison_with_baselines_by_names(run, capsys):
    tiny.saved("m")
    for name in ("train", "fit", "test"):
        tickets(6, name).rename(columns={"text": "body"}).to_csv(f"{name}.csv")
    reading, table = "--model m --readout names --shots train.csv --shots-per-label 1", "--text-field body --ece-bins 5"
    fit = run(f"calibrate {reading} {table} --examples fit.csv --unlabelled train.csv --output cal.json")[1]
    assert (fit["readout"], fit["shots"], fit["prior_texts"]) == ("names", 3, 9)
    scoring = f"decisions benchmark {table} --examples test.csv --output b.json --calibration cal.json"
    assert run(f"{scoring} {reading} --keep-run names.json")[1]["metrics"]["temperature"] == fit["temperature"]
    assert 'fitted with --readout "names", not "letters"' in run(f"{scoring} --model m")[2]
    assert "--keep-run" in run("decisions compare b.json")[2]
    assert main(shlex.split("decisions compare names.json --baselines train.csv --text-field body")) == 0
    assert "| TF-IDF | 6 | 100.0%" in capsys.readouterr().out
    Path("one.json").write_text(json.dumps(tk.decisions.load_examples(tickets(3))[0].document()))
    tickets(6, "train").to_csv("train.csv")
    assert run(f"decide {reading} --request one.json --calibration cal.json")[1]["shots"] == 3
    tuned = run("tune decide --model m --readout names --examples train.csv --epochs 1 --output x")[1]
    assert tuned["report"]["readout"] == "names"


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        (BENCHMARK, 2, "--ece-bins"),
        (f"{BENCHMARK} --ece-bins 0", 2, "the expected calibration error needs at least one bin"),
        ("calibrate --model m --examples absent.json --output o.json", 2, "--ece-bins"),
        *[(f"{SPLIT} --holdout {bad}", 2, "strictly between 0 and 1") for bad in ("0", "1", "nan")],
        (f"{FETCH} --count 0", 2, "--count"),
        (f"{SYNTHESIZE} --per-option 0", 2, "--per-option"),
        ("decisions import --input absent --question-id ' ' --instructions i --output o.json", 2, "--question-id"),
        ("decisions import --input absent --question-id q --instructions i --output o.json", 1, "no such file"),
        (f"{BENCHMARK} --ece-bins 5 --examples absent.json", 1, "absent.json: no such file"),
        (f"{BENCHMARK} --ece-bins 5 --examples request.json", 1, "no question has a label"),
        (
            f"{BENCHMARK} --ece-bins 5 --calibration {shlex.quote(str(FIXTURES))}/ster-calibration.json",
            1,
            "was fitted for model 'org/tiny', not './absent'",
        ),
        (f"{BENCHMARK} --ece-bins 5 --output all.json", 1, "would overwrite --examples"),
        (f"{BENCHMARK} --ece-bins 5 --output all.json/x", 1, "cannot write"),
        (f"{BENCHMARK} --ece-bins 5 --adapter x.safetensors", 1, "x.safetensors: no such file"),
        (f"{SPLIT} --holdout 0.5 --holdout-output train.json", 1, "would overwrite --train-output"),
        ("decide --model ./absent --request all.json", 1, "state is missing"),
    ],
)
def test_refusals_are_one_line_and_come_before_the_model(run, line, code, words):
    found, out, err = run(line)
    assert (found, out, err.count("\n")) == (code, "", 1) and err.startswith("Error: ") and words in err


def test_import_a_table_and_synthesize(run):
    Path("rows.jsonl").write_text('{"context": "x", "options": ["a", "b"], "label": 1}\n')
    report = {"source": "rows.jsonl", "rows": 1, "examples": 1, "rejected": []}
    assert run("decisions import --input rows.jsonl --question-id q --instructions i --output o.json")[1] == {
        "path": "o.json",
        "report": report,
    }
    Path("t.csv").write_text("text,stars\na,1\nb,2\n")
    assert "name the right one with --label-field" in run(f"{SPLIT} --holdout 0.5 --examples t.csv")[2]
    assert run(f"{SPLIT} --holdout 0.5 --examples t.csv --label-field stars --question-type score")[0] == 0
    with MockServer("one", "two") as mock:
        assert run(f"{SYNTHESIZE} --per-option 1 --server {mock.url}")[1]["report"]["kept"] == 2
    assert json.loads(Path("o.json").read_text())["examples"][0]["labelled_by_model"] == "w"


def test_a_rate_limit_exits_69(tmp_path):
    class Limited(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(429)

    with HTTPServer(("127.0.0.1", 0), Limited) as hub:
        Thread(target=hub.serve_forever, daemon=True).start()
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
        }
        settings |= {"HF_TOKEN": "", "NO_PROXY": "127.0.0.1", "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-m", "toolkit", *shlex.split(f"{FETCH} --count 5")]
        done = subprocess.run(command, env=os.environ | settings, cwd=tmp_path, capture_output=True, text=True)
        hub.shutdown()
    assert done.returncode == 69 and "rate-limiting" in done.stderr
