"""Every notebook, in a real kernel, with a parameter set by papermill."""

import ast
import asyncio
import shutil

import nbformat
import papermill
import pytest

import toolkit as tk
from tests import sums, tiny
from tests.mock_server import MockServer
from tests.paper import document
from tests.shared import ROOT, SMOL

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
SMALLER = {  # real models, on less than `make demo`
    "01_eval": {"n_cases": 4, "max_tokens": 16},
    "03_tail_test": {"model": SMOL, "lengths": [120], "depths": [0]},
    "04_model_diff": {
        "limit": 3,
        "candidates": ["demo"],
        "scan_words": 0,
        "phrases": ["lantern"],
        "texts": str(ROOT / "tests/diff/texts.csv"),
    },
    "05_decisions": {"permutations": 1, "n_rows": 40},
    "06_study": {"n_cases": 6, "few_shot": [0, 1]},
    "07_judge": {"n_cases": 3},
}
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_it_is_committed_clean_with_parameters_and_no_functions(path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count or "def " in cell.source for cell in code)
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in code) == 1
    assert "widgets" not in notebook.metadata


@each_notebook
def test_it_runs_on_its_own_with_no_click_and_exports(path, tmp_path):
    (tmp_path / "notebooks").mkdir()
    given = {"output": "../elsewhere"} | SMALLER.get(path.stem, {})
    settings = {"cwd": tmp_path / "notebooks", "progress_bar": False, "execution_timeout": 600}
    notebook = papermill.execute_notebook(path, tmp_path / "executed.ipynb", given, **settings)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    # A runner does not fail on an exception in a display hook, a widget or a thread.
    assert not [output for output in outputs if output.output_type == "error" or "Traceback" in output.get("text", "")]
    assert "Traceback" not in str(notebook.metadata.get("widgets"))
    assert any("image/png" in str(output.get("data")) for output in outputs)
    assert list((tmp_path / "elsewhere").glob("*.pdf"))
    if shutil.which("pdflatex"):
        for saved in (tmp_path / "elsewhere").glob("eval-overview*.json"):
            table = rf"\begin{{table*}}\centering\small{tk.open_run(saved).to_latex()}\end{{table*}}"
            document.check_it_compiles(["Results.", table], tmp_path)


def test_one_model_alone_is_a_whole_job_and_nothing_typed_reaches_a_headless_run(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/typed-1", tmp_path / "notebooks/.evalbook")  # which asks for 9 cases
    sums.write(tmp_path / "sums.csv")
    with MockServer(sums.solver()) as mock:
        given = {"model": "m", "server": mock.url, "other_model": None, "dataset": "sums.csv", "name": "Mine"}
        papermill.execute_notebook(NOTEBOOKS[0], None, given, cwd=tmp_path / "notebooks", progress_bar=False)
    [headline] = tk.list_runs(tmp_path / "figures")["headline"]
    assert headline.startswith("Mine on sums: 10/10") and len(list(tmp_path.glob("figures/*.pdf"))) == 1


@pytest.mark.parametrize(
    ("name", "given", "written"),
    [
        ("01_eval", {"other_model": "tiny", "n_cases": 2, "max_tokens": 2}, "eval_run.json"),
        ("02_tail_build", {"tokenizer": "tiny", "questions": 2}, "tail_benchmark.json"),
        ("03_tail_test", {"benchmark": str(ROOT / "tests/fixtures/tail-benchmark-1.json")}, "tail_run.json"),
        (
            "04_model_diff",
            {"base": "tiny", "candidates": ["tiny"], "tasks": "capability", "limit": 2},
            "diff_audit.json",
        ),
        ("05_decisions", {"examples": "rows.csv", "permutations": 1}, "decisions_benchmark.json"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_copy_of_a_released_notebook_still_runs(name, given, written, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny.saved(tmp_path / "notebooks/tiny").parent)
    monkeypatch.setattr(tk, "export", lambda *_, **__: None)  # which takes most of the time, and is tested elsewhere
    (tmp_path / "notebooks/rows.csv").write_text(
        "text,label\n" + "".join(f"Row {n},{'ab'[n % 2]}\n" for n in range(16))
    )
    names = {}
    for cell in nbformat.read(ROOT / f"tests/fixtures/notebooks-1/{name}.ipynb", 4).cells:
        if cell.cell_type == "code":
            if waiting := eval(compile(cell.source, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
                asyncio.run(waiting)
            names |= {"model": "tiny", **given} if "parameters" in cell.metadata.get("tags", []) else {}
    assert len(tk.open_run(tmp_path / "figures" / written).rows)
