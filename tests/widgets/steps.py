"""What a user does with any notebook in JupyterLab."""

import re

import toolkit as tk
from tests import lab


def saved(home, kind):
    """The headlines of the whole results, and how many are partial."""
    runs = tk.list_runs(home / "figures").query("kind == @kind")
    runs = runs[~runs["path"].str.endswith("report.json")]
    return sorted(runs["headline"][~runs["partial"]]), runs["partial"].sum()


def run_through(page):
    lab.run_all(page)
    assert not [text for text in lab.finish(page) if re.search("Error|Warning", text)]
    assert lab.cell(page, "results.earlier").locator("option").count()


def stop(page, *, after, how=lambda page: page.get_by_role("button", name="Stop").click()):
    """Run All, and stop it once the bar shows this count. The last cell must not run."""
    lab.run_all(page)
    page.locator(".widget-html-content", has_text=after).first.wait_for()
    how(page)
    page.get_by_text("Stopped. The cells below were not run.").wait_for()
    lab.finish(page)
    assert not lab.cell(page, "results.earlier").locator("option").count()


def interrupt(page):
    lab.menu(page, "Kernel", "Interrupt Kernel")
