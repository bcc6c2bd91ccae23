import json
import subprocess
import sys
from argparse import Namespace

import pytest

import toolkit as tk
from tests import tiny
from tests.mock_server import MockServer, error
from tests.shared import ROOT
from tests.tail.world import story, write
from toolkit.cli import main, tail_run
from toolkit.cli.tail import build_main, eval_main


@pytest.fixture(autouse=True)
def mock(tmp_path, monkeypatch):
    """Every API route leads to this server."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "raw.json").write_text(json.dumps([{"text": story()}]))
    tiny.saved(tmp_path / "tiny", max_position_embeddings=9000)
    with MockServer(lambda request: write(request.prompt)) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/v1")
        yield server


def build(flags=""):
    return build_main(
        f"--raw_document_path raw.json --QA_save_path qa/QA.json --tokenizer tiny --questions 2 {flags}".split()
    )


def evaluate(flags=""):
    cell = "--test_doc_length 800 --test_depth_list 45"
    return eval_main(f"--QA_save_path qa/QA.json --test_result_save_dir out/new {cell} {flags}".split())


def test_folders_are_made_and_paths_are_checked_first(mock, tmp_path, capsys):
    assert build("--QA_save_path raw.json/QA.json") == build("--QA_save_path raw.json") == 1
    assert not mock.requests
    assert build() == 0
    mock.requests.clear()
    assert evaluate("--test_result_save_dir raw.json") == evaluate("--test_depth_list 30") == 1
    assert "lengths 800 at depths 45" in capsys.readouterr().err and not mock.requests
    assert evaluate() == 0
    names = {path.name for path in (tmp_path / "out" / "new").iterdir()}
    assert names == {"result_gpt-4o.json", "gpt-4o_line_plot.png", "gpt-4o_box_plot.png", "gpt-4o.evalbook.json"}
    results = json.loads((tmp_path / "out/new/result_gpt-4o.json").read_text())
    assert [(r["token_lengths"], r["depth"], r["result"]) for r in results] == [(800, 45, True)] * 10


def test_kinds_and_own_questions_need_no_writer(mock, tmp_path, capsys):
    assert build("--kind multi_hop count --rivals 2") == 0
    rows = tk.open_run("qa/QA.evalbook.json").rows
    assert rows["kind"].tolist() == ["multi_hop"] * 2 + ["count"] * 2 and set(rows["choices"].map(len)) == {3}
    own = tmp_path / "own.csv"
    own.write_bytes("question,A,B,answer,evidence\nWho?,Zoë,Name7x,B,7 is Name7x\n".encode("cp1252"))
    assert build("--questions own.csv") == build("--questions own.csv --QA_save_path own.csv") == 1
    assert "--questions-encoding" in (said := capsys.readouterr().err) and "would replace the questions" in said
    assert build("--questions own.csv --questions_encoding cp1252") == 0 and not mock.requests
    assert tk.open_run("qa/QA.json").rows["choices"].tolist() == [["Zoë", "Name7x"]]


def test_a_rebuild_neither_appends_nor_loses(tmp_path):
    build()
    first, ids = (tmp_path / "qa/QA.json").read_text(), tk.open_run("qa/QA.evalbook.json").rows["id"].tolist()
    assert build() == 0 and (tmp_path / "qa/QA.json").read_text() == first
    assert build("--depth_list 45 50") == 0
    assert tk.open_run("qa/QA.evalbook.json").rows["id"].tolist() == ids
    assert len(json.loads((tmp_path / "qa/QA.json").read_text())) == 4
    assert (tmp_path / "qa/QA.old1.json").read_text() == first


def test_any_server_will_do_and_nothing_heavy_is_imported(mock):
    with MockServer(lambda request: write(request.prompt)) as own:
        assert build(f"--gen_QA_model_name me/writer --checker_model_name judge --server {own.url}") == 0
        assert {request.body["model"] for request in own.requests} == {"me/writer", "judge"} and not mock.requests
    code = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); from toolkit.cli.tail import eval_main; "
        "assert eval_main() == 0; assert not {'torch', 'transformers', 'vllm'} & set(sys.modules)"
    )
    flags = "--QA_save_path qa/QA.json --test_result_save_dir o --test_doc_length all --test_depth_list all --use_api"
    subprocess.run([sys.executable, "-c", code, *flags.split(), "--test_model_name", "me/reader"], check=True)
    assert {request.body["model"] for request in mock.requests} == {"me/reader"}


def test_a_local_model_runs_with_the_default_flags(mock, monkeypatch):
    monkeypatch.setattr(tail_run, "find_spec", lambda _: None)
    assert build("--gen_QA_model_name none --questions 1 --document_length 8000 --depth_list 30 70 --compact") == 0
    assert (
        main(
            [
                "tail",
                "eval",
                "--QA_save_path",
                "qa/QA.json",
                "--test_result_save_dir",
                "o",
                "--test_model_name",
                "tiny/",
            ]
        )
        == 0
    )
    rows = tk.open_run("o/tiny.evalbook.json").rows
    assert len(rows) == 10 and (rows["prompt_tokens"] > 7600).all() and (rows["tokens"] > 0).all()
    assert not mock.requests


@pytest.mark.parametrize(
    ("name", "use_api", "server", "there"),
    [
        ("gpt-4o", False, None, True),
        ("llama3:8b", False, None, True),
        ("accounts/x/models/y", False, None, True),
        ("owner/name", True, None, True),
        ("owner/name", False, "http://127.0.0.1:1", True),
        ("owner/name", False, None, False),
        ("tiny", False, None, False),
        ("./mistyped", False, None, False),
    ],
)
@pytest.mark.parametrize("vllm", [False, True])
def test_where_a_model_runs(monkeypatch, capsys, name, use_api, server, there, vllm):
    monkeypatch.setattr(tail_run, "backend", lambda name, *, server=None, engine=None, **_: (bool(server), engine))
    monkeypatch.setattr(tail_run, "find_spec", lambda _: vllm)
    flags = Namespace(use_api=use_api, threads=1, precision=None, engine="auto")
    assert tail_run.model_for(name, flags, server) == (there, None if there else "vllm" if vllm else "transformers")
    assert ("on vLLM" in capsys.readouterr().out) == (vllm and not there)
    flags.engine = "transformers"
    assert tail_run.model_for(name, flags, server) == (there, None if there else "transformers")


def test_the_api_without_a_key_is_one_clear_line(monkeypatch, capsys):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setattr(tail_run, "backend", lambda *_, **__: pytest.fail("no backend may be made"))
    assert build() == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "OPENAI_API_KEY is not set" in line


def test_an_edited_qa_file_wins_over_ours_and_errors_set_the_exit_code(mock, tmp_path):
    build()
    evaluate()
    assert tk.open_run("out/new/gpt-4o.evalbook.json").rows["true_depth"].notna().all()
    path = tmp_path / "qa/QA.json"
    path.write_text(json.dumps(json.loads(path.read_text())[:1]))
    mock.steps = [error(400, "refused")]
    assert evaluate("--seed 5") == 1
    assert tk.open_run("out/new/gpt-4o.evalbook.json").rows["status"].tolist() == ["error"] * 5
