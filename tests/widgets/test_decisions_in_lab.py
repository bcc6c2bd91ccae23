"""Notebook 05 in a real browser: fill the form, run, stop, restart, and run something else."""

import math

from tests import lab, tiny
from tests.mock_server import HANG, MockServer, chat
from tests.widgets.steps import run_through, saved, stop


def test_decisions_on_a_server_then_tuned_here_only_once(jupyter, home):
    rows = "".join(f"Ticket {n},{['card', 'cash', 'loan'][n % 3]}\n" for n in range(24))
    (home / "data/tickets.csv").write_text(f"text,label\n{rows}")
    tiny.saved(home / "models/tiny")
    top = [{"token": letter, "logprob": math.log(p)} for letter, p in [("A", 0.6), ("B", 0.3)]]
    reply = chat("A", logprobs={"content": [top[0] | {"top_logprobs": top}]})
    with MockServer(reply, reply, HANG) as mock:
        lab.show_form(page := jupyter.open("05_decisions.ipynb", home.name, permutations=1, error_rate=None))
        lab.fill(page, model__model="served", model__server=mock.url)
        lab.fill(page, examples__source="data/tickets.csv", examples__labels="card, cash")
        stop(page, after="2/8")
        mock.steps = [reply]
        run_through(page)
    lab.restart(page)
    lab.show_form(page)
    lab.fill(page, model__model="models/tiny", model__server="", tuning__on=True, tuning__epochs="1")
    run_through(page)
    [weights] = home.glob("figures/*/adapter_model.safetensors")
    files = {path: path.stat().st_mtime_ns for path in [weights, *home.glob("figures/*.json")]}
    run_through(page)
    assert {path: path.stat().st_mtime_ns for path in [weights, *home.glob("figures/*.json")]} == files
    assert ", tuned" in lab.cell(page, "results.export").inner_text()

    lab.fill(page, tuning__on=False)
    lab.run_cell(page, "form.tuning", "Run Selected Cell and All Below")
    assert ", tuned" not in lab.cell(page, "results.export").inner_text()
    whole, partial = saved(home, "decisions-benchmark")
    assert partial == 1 and any(line.startswith("served") for line in whole)
