"""SmolLM2 against its fine-tune, and against a quantised copy through two real servers."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import toolkit as tk
from tests.llama_server import gguf_file
from tests.shared import SMOL
from toolkit.cli import main
from toolkit.core.errors import BackendError

QUANTIZE = shutil.which("llama-quantize", path=Path(sys.executable).parent) or shutil.which("llama-quantize")
needs_llama = pytest.mark.skipif(not QUANTIZE, reason="needs llama.cpp beside Python or on the path")


def test_smollm2_against_its_instruct_version():
    audit = tk.diff.run_audit(SMOL.removesuffix("-Instruct"), SMOL, tasks="capability,divergence", progress=False)
    accuracy, kl = audit.summary.itertuples()
    assert min(accuracy.base, accuracy.candidate) >= 20 / 24
    assert (accuracy.verdict, kl.verdict) == ("inconclusive", "changed")
    assert len(audit.flipped)
    assert audit.weights["relative_change"].between(0, 0.5, "neither").all()
    assert audit.layers["cka"].between(0.5, 1, "neither").all()
    texts = audit.tokens.groupby("id", sort=False)["token"].sum()
    assert texts.tolist() == audit.rows.query("task == 'divergence'")["question"].tolist()
    assert "chat templates differ" in repr(audit)


@needs_llama
def test_an_f16_gguf_against_a_quantised_copy(tmp_path):
    full, small = gguf_file(), tmp_path / "q4.gguf"
    subprocess.run([QUANTIZE, full, small, "Q4_0"], check=True, capture_output=True)
    assert main(["audit", str(full), str(small), "--limit", "3", "--n-ctx", "512", "--out", str(tmp_path)]) == 0
    report, audit = json.loads((tmp_path / "report.json").read_text()), tk.open_run(tmp_path / "report.json")
    print(audit, report["base"], report["derivative"], audit.provenance["base"])
    assert audit.summary[["metric", "n"]].to_numpy().tolist() == [["over_refusal_rate", 3]]
    assert {skip["task"] for skip in report["skipped"]} == {"capability", "divergence", "weights", "layers"}
    assert (audit.rows["reply_base"] != audit.rows["reply_candidate"]).any()
    assert not [child for child in psutil.Process().children() if child.name() == "llama-server"]


@needs_llama
def test_a_file_that_is_no_gguf_is_named(tmp_path):
    (tmp_path / "bad.gguf").write_text("not a model")
    with pytest.raises(BackendError, match=r"could not serve .*bad\.gguf"):
        tk.diff.run_audit(tmp_path / "bad.gguf", tmp_path / "bad.gguf")
