"""The quick audit against modeldiffr's: each one's whole command on our items, in f32, with a cold cache."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks.harness import measure, peer_python, report, timed

MODELS = ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TRIES = 2  # the first in a new environment also compiles modules and lists the fonts


def command(main):
    with TemporaryDirectory() as folder:
        os.environ["EVALBOOK_CACHE"] = folder
        seconds, code = timed(main, ["audit", *MODELS, "--device", "cpu", "--dtype", "float32", "--out", folder])
        assert code == 0
        items = json.loads(Path(folder, "report.json").read_text())["items"]

    def both(task, field):
        return [row[field] for side in ("base", "derivative") for row in items[task][side]]

    kl = [row["kl"] for row in items["divergence"]["pair"]]
    return seconds, {"picks": both("capability", "predicted"), "replies": both("over_refusal", "response"), "kl": kl}


def ours():
    from toolkit.cli import main

    return command(main)


def modeldiffr(suite):
    from modeldiffr.cli import main
    from modeldiffr.suites import SUITES, ChoiceItem, Suite

    SUITES["quick"] = Suite(**suite | {"capability": tuple(ChoiceItem(**item) for item in suite["capability"])})
    return command(main)


def main():
    from huggingface_hub import snapshot_download

    from toolkit.suites import QUICK

    python = peer_python("modeldiffr==0.9.3")
    for model in MODELS:  # so that neither side pays for a download
        snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.safetensors"], ignore_patterns="*/*")
    tries = [(measure(modeldiffr, asdict(QUICK), python=python), measure(ours)) for _ in range(TRIES)]
    peer, mine = (min(side, key=lambda run: run.wall) for side in zip(*tries, strict=True))
    pairs = {name: list(zip(mine.answers[name], peer.answers[name], strict=True)) for name in mine.answers}
    gap = max(abs(a - b) for a, b in pairs["kl"])
    assert gap < 1e-3, f"KL differs from modeldiffr's by {gap} nats"
    assert all(a == b for a, b in pairs["picks"]), "the picks differ from modeldiffr's"
    same = sum(a.strip() == b.strip() for a, b in pairs["replies"])
    details = (
        f"{mine.wall:.1f} s and {mine.peak_gib:.1f} GiB against modeldiffr's {peer.wall:.1f} s and "
        f"{peer.peak_gib:.1f} GiB; the same picks, KL within {gap:.0e} nats, "
        f"{same} of {len(pairs['replies'])} replies equal"
    )
    yield report("quick audit, whole process", peer.wall / mine.wall, 2.5, details)
