"""Notebooks 02 and 03 in a real browser: fill the form, run, stop, restart, and run something else."""

from tests import lab
from tests.mock_server import HANG, MockServer
from tests.tail import world
from tests.widgets.steps import interrupt, run_through, saved, stop


def test_build_and_review_a_benchmark_then_test_on_it(jupyter, home):
    (home / "data/my story.txt").write_text(world.story())
    world.CHARACTERS.save_pretrained(home / "data/characters")

    def writer(request):
        return world.write(request.prompt)

    with MockServer(HANG) as mock:
        lab.show_form(page := jupyter.open("02_tail_build.ipynb", home.name, tokenizer="data/characters"))
        lab.fill(page, build__texts="data/my story.txt", build__lengths="600 1,500", build__depths="0, 100")
        lab.fill(page, build__questions="3", build__generator="writer", build__generator_server=mock.url)
        stop(page, after="0/3", how=interrupt)
        mock.steps = [writer]
        run_through(page)
        page.get_by_text("Drop this question").click()
        page.get_by_text("Dropped: this question").wait_for()
        page.get_by_role("button", name="Next").first.click()
        page.get_by_text("Dropped: this question").wait_for(state="detached")
        page.locator(".evalbook-review textarea").fill("Who is it?")
        page.get_by_text("1 dropped, 1 edited").wait_for()
        lab.restart(page)
        run_through(page)
        assert [line[:11] for line in saved(home, "tail-benchmark")[0]] == ["2 questions", "3 questions"]
        written = max(home.glob("figures/*.json"), key=lambda path: path.stat().st_mtime)
        lab.fill(page, build__generator="", build__generator_server="")
        lab.fill(page, build__kind="multi_hop, count", build__rivals="2")
        run_through(page)
        page.get_by_text("each line goes to a place of its own").wait_for()

    def reader(request):
        return world.read(request.prompt)

    with MockServer(*[reader] * 6, HANG) as mock:
        lab.show_form(page := jupyter.open("03_tail_test.ipynb", home.name))
        planted = page.locator(".evalbook-test-bench option").first.get_attribute("value")
        lab.fill(page, model__model="one", model__server=mock.url, test__bench=str(written), test__samples="1")
        stop(page, after="6/12")
        mock.steps = [reader]
        run_through(page)
        page.get_by_text("In review we dropped 1 question and edited 1 question.").wait_for()
        lab.restart(page)
        lab.show_form(page)
        lab.fill(page, test__bench=planted, test__lengths="600", other__model="two", other__server=mock.url)
        mock.steps = [lambda request: world.follow(request.prompt)]
        run_through(page)
    whole, partial = saved(home, "tail-test")
    assert ([line[:3] for line in whole], partial) == (["one", "one", "two"], 1)
    assert "two +0.0" in saved(home, "tail-comparison")[0][0] and list(home.glob("figures/*_kinds_*.pdf"))
