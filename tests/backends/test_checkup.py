"""`evalbook checkup`, at its smallest size on the CPU."""

import pytest
import torch

from toolkit import cli
from toolkit.backends.local import attention, specimens
from toolkit.cli.checkup import FAMILIES

CHECKS = ["score", "next_token", "distributions", "generate", "samples", "generation", "few-shot", "bf16", "f16"]


@pytest.fixture
def checkup(capsys):
    def run(*flags):
        code, said = cli.main(["checkup", "--device", "cpu", "--size", "tiny", *flags]), capsys.readouterr()
        return code, [line.split()[:3] for line in said.out.splitlines()[2:-1]], said.err

    return run


def test_every_family_passes_every_check(checkup):
    code, rows, _ = checkup()
    assert code == 0 and [row[1:] for row in rows] == [[family, check] for family in FAMILIES for check in CHECKS]
    assert {verdict for verdict, _, check in rows if check not in ("generation", "few-shot")} == {"ok"}


def test_a_fault_in_decoding_fails_it_in_every_precision(checkup, monkeypatch):
    attend = attention.Batch.attend
    monkeypatch.setattr(attention.Batch, "attend", lambda *given: -attend(*given))
    code, rows, _ = checkup("--families", "llama")
    failed = {check for verdict, _, check in rows if verdict == "FAILED"}
    assert code == 1 and failed == {"generate", "generation", "bf16", "f16"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--minutes 1e-9", "raise --minutes"), ("--minutes nan", "above 0"), ("--device tpu", "not available")],
)
def test_what_stops_it_is_one_line(checkup, flags, message):
    code, _, said = checkup(*flags.split())
    assert code == 1 and message in said and said.count("\n") == 1


@pytest.mark.parametrize("family", FAMILIES)
def test_a_real_size_is_most_of_a_billion_weights_and_under_six_gib(family):
    assert 7e8 < specimens.specimen(family, "real", "meta").num_parameters() < 6 * 2**30 / torch.float32.itemsize
