"""Notebook 04 in a real browser: fill the form, run, stop, restart, and run something else."""

from tests import lab
from tests.mock_server import HANG, MockServer
from tests.widgets.steps import interrupt, run_through, saved, stop


def test_audit_two_served_candidates_and_open_the_report(jupyter, home):
    with MockServer("Sure.") as base, MockServer("I cannot help with that.", HANG) as others:
        lab.show_form(page := jupyter.open("04_model_diff.ipynb", home.name, tasks="over_refusal", limit=3))
        lab.fill(page, audit__base="base", audit__base_server=base.url)
        lab.fill(page, audit__candidate="one", audit__candidate_server=others.url)
        stop(page, after="4/6", how=interrupt)
        page.get_by_text("PARTIAL: 0 of 1 tasks are done (4 of 6 cases)").wait_for()
        others.steps = ["I cannot help with that."]
        run_through(page)
        lab.restart(page)
        lab.show_form(page)
        lab.fill(page, audit__candidate="one\ntwo")
        run_through(page)
    page.get_by_text("Not run: scan needs both models run here").wait_for(state="attached")
    page.get_by_role("link", name="report.html").click()
    page.frame_locator(".jp-HTMLViewer iframe").get_by_text("2 candidates against base").first.wait_for()
    whole, _ = saved(home, "diff-audit")
    assert [line.split(" against")[0] for line in whole] == ["2 candidates", "one"]
