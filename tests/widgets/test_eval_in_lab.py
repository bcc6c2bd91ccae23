"""Notebook 01, and the HTML report, in a real browser: fill the form, run, stop, restart, and run something else."""

from tests import lab, sums
from tests.mock_server import HANG, MockServer
from tests.widgets.steps import run_through, saved, stop
from toolkit.cli import main


def test_eval_of_a_file_with_other_columns_alone_then_compared(jupyter, home):
    file = sums.write(home / "data/sums.csv", 30)
    file.write_text(file.read_text().replace("question,answer", "asked,answer"))
    solver = sums.solver({20: "<b id=injected>$x$</b> 7"})
    with MockServer(*[solver] * 5, HANG) as mock, MockServer(sums.solver()) as other:
        lab.show_form(page := jupyter.open("01_eval.ipynb", home.name))
        lab.fill(page, model__model="one", model__server=mock.url, run__items="data/sums.csv", run__n_cases="twenty")
        page.get_by_text("Cases: must be a whole number").first.wait_for()
        lab.fill(page, run__n_cases="")
        lab.run_all(page)
        assert "question= is “Question column”" in lab.finish(page)[0]
        lab.fill(page, run__items_question="asked")
        stop(page, after="5/30")
        page.get_by_text("PARTIAL: 5 of 30 cases").wait_for()

        mock.steps = [solver]
        lab.restart(page)
        run_through(page)
        page.get_by_text("question (from asked)").wait_for()
        assert page.locator("#injected").count() == 0
        lab.fill(page, run__n_cases="20", other__model="two", other__server=other.url)
        run_through(page)
        page.locator(".evalbook-earlier select").select_option(index=3)
        page.locator(".evalbook-earlier").get_by_text("one on sums: 29/30 correct").last.wait_for()
    whole, partial = saved(home, "eval")
    assert [line.split(" correct")[0] for line in whole] == [
        "one on sums: 19/20",
        "one on sums: 29/30",
        "two on sums: 20/20",
    ]
    assert partial == 1 and len(saved(home, "eval-comparison")[0]) == 1
    assert len(list(home.glob("figures/eval_one_sums_*.pdf"))) == 2


def test_the_report_has_two_tabs_and_a_click_opens_a_task(jupyter, tmp_path):
    with MockServer(sums.solver()) as mock:
        main(
            [
                "eval",
                "--server",
                mock.url,
                "--dataset",
                str(sums.write(tmp_path / "sums.csv")),
                "--output",
                str(tmp_path / "s.json"),
            ]
        )
    page = jupyter.page
    page.goto((tmp_path / "s.json.html").as_uri())
    reply, problems = page.get_by_text("It is \\boxed{103}."), page.locator("#problems")
    assert not reply.is_visible()
    page.get_by_text("sums_000_003").click()
    assert (reply.is_visible(), problems.is_visible()) == (True, False)
    page.get_by_text("By problem").click()
    assert (reply.is_visible(), problems.is_visible()) == (False, True)
