import pytest

import toolkit as tk
from tests.mock_server import MockServer
from tests.tail.world import CHARACTERS, build, story, write


def test_the_build_form_and_its_code_make_the_same_call(tmp_path):
    (tmp_path / "a.txt").write_text(story())
    CHARACTERS.save_pretrained(tmp_path)
    with MockServer(lambda request: write(request.prompt)) as mock:
        paths = {"document": str(tmp_path / "a.txt"), "tokenizer": str(tmp_path)}
        form = tk.widgets.tail.build_form(lengths=[600], depths=[0], questions=2, writer="w", server=mock.url, **paths)
        form.controls["build", "depths"].value = "10, 90"
        bench = tk.tail.build(**form["build"])
        exec(form.code, scope := {"tk": tk})
    assert bench.depths == [10, 90] and scope["bench"].to_tail() == bench.to_tail()


def test_the_build_form_takes_kinds_or_a_file_of_questions_and_previews_them(tmp_path):
    CHARACTERS.save_pretrained(tmp_path)
    given = {"document": story(), "tokenizer": str(tmp_path), "lengths": [600], "depths": [0], "questions": 2}
    form = tk.widgets.tail.build_form(given | {"kind": ["multi_hop", "count"], "rivals": 2})
    assert "How many" in form.preview().html
    review = tk.widgets.tail.review(tk.tail.build(**form["build"]))
    assert "kind multi_hop" in review.message.value and "a place of its own" in review.evidence.value
    form.controls["build", "kind"].value = "hop"
    with pytest.raises(tk.EvalbookError, match="Kinds to plant: kind must be"):
        form.preview()

    (own := tmp_path / "own.csv").write_text("question,x,y,answer,evidence\nWho <b>?,Ada,Name7x,B,7 is Name7x\n")
    form = tk.widgets.tail.build_form(given | {"questions": own, "questions_choices": "x, y"})
    assert "Who &lt;b&gt;?" in form.preview().html
    exec(form.code, scope := {"tk": tk})
    assert scope["bench"].rows["evidence"].tolist() == ["7 is Name7x"]
    own.write_text(own.read_text().replace("7 is", "8 is"))
    with pytest.raises(tk.EvalbookError, match="not in the text"):
        form.preview()


def test_a_review_drops_and_edits_and_outlives_run_all():
    bench = build(story().replace("rain", "<b>"), seed=77)
    review = tk.widgets.tail.review(bench)
    assert f">{bench.rows['evidence'][0]}</mark>" in review.evidence.value and "<b>" not in review.evidence.value
    review.drop.value = True
    review.next.click()
    assert (review.drop.value, review.question.value) == (False, bench.rows["question"][1])
    review.question.value = ""
    assert "empty" in review.message.value
    with pytest.raises(tk.EvalbookError, match="empty"):
        _ = review.benchmark
    review.question.value = "Which?"
    for shown in (review, tk.widgets.tail.review(bench)):
        assert shown.benchmark.rows["question"].tolist() == ["Which?", *bench.rows["question"][2:]]
