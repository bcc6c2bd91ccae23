"""Notebook 07 in a real browser: judge, label by clicking, override, restart, and find the labels again."""

import pytest
from playwright.sync_api import expect

import toolkit as tk
from tests import lab, sums
from tests.mock_server import MockServer
from tests.widgets.steps import run_through

WRONG = "<b id=injected>$x$</b> I have no idea."
expect.set_options(timeout=30_000)


def generous(request):
    """It passes every reply, and of two it takes the first."""
    return f"A SECRET reason. Verdict: {'A' if 'Which reply is better' in request.prompt else 'Yes'}"


@pytest.fixture
def servers():
    poor = sums.solver(dict.fromkeys(range(0, 12, 2), WRONG))
    with (
        MockServer(poor) as one,
        MockServer(lambda r: f"{sums.number(r) + 100}.") as two,
        MockServer(generous) as judge,
    ):
        yield one, two, judge


def test_labels_given_by_clicking_correct_the_estimate_and_outlast_the_kernel(jupyter, home, servers):
    (home / "data/open.csv").write_text("question\n" + "".join(f"{item.question}\n" for item in sums.items(12)))
    lab.show_form(page := jupyter.open("07_judge.ipynb", home.name, dataset="data/open.csv", n_labels=6))
    for section, name, server in zip(["model", "other"], ["one", "two"], servers, strict=False):
        lab.fill(page, **{f"{section}__model": name, f"{section}__server": server.url})
    lab.fill(page, judge__model="judge", judge__model_server=servers[2].url, labelling__by="a script")
    lab.run_cell(page, "display(*runs)", "Run All Above Selected Cell")
    browser = page.locator(".eb-browser")
    for number in range(1, 13):
        expect(browser).to_contain_text(f"Reply {number} of 12")
        assert "SECRET" not in browser.inner_html() and not browser.locator(".eb-sign, .eb-line, #injected").count()
        word = "fail" if WRONG in browser.inner_text() else "pass"
        if number < 12:
            browser.get_by_role("button", name=word).click()
        else:
            page.keyboard.press("2" if word == "fail" else "1")
    expect(browser).to_contain_text("All 12 are labelled")
    browser.get_by_role("button", name="Show the verdicts").click()
    browser.get_by_role("button", name="label differs").click()
    expect(browser.locator(".eb-chips [aria-pressed=true]")).to_contain_text("label differs")
    browser.locator(".eb-line").first.click()
    expect(browser.locator(".eb-open")).to_contain_text("SECRET")
    browser.get_by_role("button", name="fail", exact=True).first.click()
    expect(browser.locator(".eb-current")).to_contain_text("wrong, overridden")
    expect(browser.get_by_role("button", name="Undo")).to_be_visible()

    asked = [len(server.requests) for server in servers[:2]]
    lab.restart(page)
    run_through(page)
    expect(browser).to_contain_text("All 12 are labelled")
    expect(lab.cell(page, "display(*runs)")).to_contain_text("1 overridden; corrected by 6 labels")
    assert asked == [len(server.requests) for server in servers[:2]]
    saved = tk.list_runs(home / "figures")
    [path] = saved.query("kind == 'eval' and headline.str.contains('overridden')")["path"]
    rows = (run := tk.open_run(path)).rows.dropna(subset="sample_label")
    assert rows["sample_label"].tolist() == rows["reply"].ne(WRONG).tolist() and run.accuracy == 11 / 12
    assert "6 of the replies was labelled by a script, with the grader's verdicts hidden" in run.methods()
    assert {"eval-pairwise", "eval-agreement", "eval-comparison"} < set(saved["kind"])
    assert len(list(home.glob("figures/*.pdf"))) == 6
