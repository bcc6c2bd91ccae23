"""What is typed lasts, is understood, and can put every error right."""

import json
import re
import shutil

import pytest

import toolkit as tk
from tests import sums, tiny
from tests.mock_server import MockServer
from tests.shared import ROOT, SMOL
from tests.tail import world
from toolkit.backends.local.weights import Stored
from toolkit.core.errors import InputError
from toolkit.widgets import parsing, typed
from toolkit.widgets.evaluation import IN_THE_DEMO

pytestmark = pytest.mark.usefixtures("project")
FIXTURES = ROOT / "tests/fixtures/typed-1"
FORMS = {
    "eval": lambda **given: tk.widgets.eval_form({"model": "m"} | given),
    "build": lambda **given: tk.widgets.tail.build_form({"lengths": [600], "depths": [0]} | given),
    "test": lambda **given: tk.widgets.tail.test_form({"model": "m"} | given),
    "audit": lambda **given: tk.widgets.diff.audit_form({"base": "m", "candidates": ["n"]} | given),
    "decisions": lambda **given: tk.widgets.decisions.decisions_form({"model": "m"} | given),
}


def filled(name, **entries):
    form = FORMS[name]()
    for place, entry in entries.items():
        form.controls[tuple(place.split("__"))].value = entry
    return form


def test_what_is_typed_belongs_to_its_notebook_and_a_copy_starts_from_it(monkeypatch):
    filled("eval", run__n_cases="9")
    monkeypatch.setenv("JPY_SESSION_NAME", "copy.ipynb")
    assert FORMS["eval"]()["run"]["n_cases"] == 9
    filled("eval", run__n_cases="4")
    monkeypatch.setenv("JPY_SESSION_NAME", "01.ipynb")
    assert FORMS["eval"]()["run"]["n_cases"] == 9


def test_a_changed_parameter_wins_also_when_it_is_changed_back():
    filled("eval", run__n_cases="9")
    assert FORMS["eval"](n_cases=5)["run"]["n_cases"] == 5
    assert "n_cases" not in FORMS["eval"]()["run"]


def test_a_headless_run_goes_by_its_parameters_alone(monkeypatch):
    filled("eval", run__n_cases="9")
    monkeypatch.setattr(typed, "attended", lambda: False)
    monkeypatch.setattr(typed, "_unattended", {})
    assert "n_cases" not in FORMS["eval"]()["run"]


def test_a_variable_made_after_the_form_is_no_parameter():
    assert FORMS["eval"](thinking=False, form=None, name="a loop's")["model"] == {"model": "m", "thinking": False}


def test_version_1_opens_and_a_later_one_is_refused_by_name(project):
    folder = shutil.copytree(FIXTURES, project / "notebooks/.evalbook")
    assert FORMS["eval"]()["run"]["n_cases"] == 9
    tk.widgets.tail.review(world.planted()).drop.value = True
    (folder / "review.json").replace(next(folder.glob("review-*")))
    kept = tk.widgets.tail.review(world.planted()).benchmark.rows["question"]
    assert (len(kept), kept[0]) == (5, "Which?")
    (file := folder / "form-eval.json").write_text(json.dumps(json.loads(file.read_text()) | {"version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        FORMS["eval"]()


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("server", "http://me:SeCret@host"),
        ("server", "http://host/v1?api-key=SeCret"),
        ("extra_body", '{"api_key": "SeCret"}'),
        ("api_key_env", "gsk_SeCret"),
        ("name", "SeCret-of-the-environment"),
    ],
)
def test_a_key_is_refused_and_not_stored_and_the_field_stays_wrong(field, text, project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "SeCret-of-the-environment")
    for form in (filled("eval", **{f"model__{field}": text}), FORMS["eval"]()):
        with pytest.raises(InputError, match="key") as refusal:
            form["model"]
        assert "SeCret" not in str(refusal.value)
    assert "SeCret" not in (project / "notebooks/.evalbook/form-eval.json").read_text()


def test_a_dict_that_only_speaks_of_tokens_is_no_key():
    body = {"max_tokens": 5, "stop_token": "x", "top_k": 1}
    assert filled("eval", model__extra_body=str(body))["model"]["extra_body"] == body


@pytest.mark.parametrize(
    ("name", "section", "prefix"),
    [
        ("eval", "model", ""),
        ("eval", "other", ""),
        ("test", "model", ""),
        ("decisions", "model", ""),
        ("build", "build", "generator_"),
        ("build", "build", "checker_"),
        ("audit", "audit", "base_"),
        ("audit", "audit", "candidate_"),
    ],
)
def test_every_model_takes_the_chat_options_and_passes_only_those_filled(name, section, prefix):
    form = filled(name, **{f"{section}__{prefix[:-1] or 'model'}": "mine"})
    assert not re.search("thinking|template_options|extra_body|name=", form.code)
    entries = {"name": "N", "thinking": "off", "template_options": "{'a': True}", "extra_body": '{"b": null}'}
    for field, entry in entries.items():
        form.controls[section, prefix + field].value = entry
    options = "name='N', thinking=False, template_options={'a': True}, extra_body={'b': None}"
    assert f"tk.backend('mine', {options})" in form.code


def test_each_keyword_that_a_message_advises_has_a_field():
    folders = ["loaders", "tasks", "graders", "backends/local", "tail", "core"]
    files = [
        *(file for name in folders for file in ROOT.glob(f"toolkit/{name}/*.py")),
        ROOT / "toolkit/decisions/columns.py",
    ]
    advised = {name for file in files for name in re.findall(r"(?:pass|with|as) (\w+)=", file.read_text())}
    forms = [make() for make in FORMS.values()]
    fields = {control.tooltip.removesuffix("=") for form in forms for control in form.controls.values()}
    assert len(advised) > 10 and advised - fields == set()


@pytest.mark.parametrize(
    ("text", "lengths"),
    [
        ("4,096", [4096]),
        ("200,400,800", [200, 400, 800]),
        ("1,000, 128,000", [1000, 128000]),
        ("500 2000;4000", [500, 2000, 4000]),
        ("1024,2048", [1024, 2048]),
        ("262,144", None),
        ("1,000,2,000", None),
        ("1,500,2,500", None),
    ],
)
def test_lengths_are_understood_or_refused(text, lengths):
    form = filled("build", build__lengths=text)
    if lengths:
        assert form["build"]["lengths"] == lengths
    else:
        with pytest.raises(InputError, match="Lengths"):
            form["build"]


def test_lines_case_and_a_mistyped_folder():
    assert filled("audit", audit__candidate="org/a\norg/b, org/c")["audit"]["candidate"] == ["org/a", "org/b", "org/c"]
    assert FORMS["decisions"](question_type="Choice")["examples"]["type"] == "choice"
    assert FORMS["decisions"](options=["Yes, now", "No"])["examples"]["options"] == ["Yes, now", "No"]
    with pytest.raises(InputError, match="no file or folder my papers"):
        filled("build", build__texts="my papers")["build"]


def test_paths_start_at_the_root_unless_they_are_found_from_the_notebook(project):
    for path in ("data/a.csv", "b.csv", "notebooks/b.csv", "models/mine/config.json"):
        (project / path).parent.mkdir(parents=True, exist_ok=True)
        (project / path).touch()
    assert [*map(parsing.located, ["data/a.csv", "../data/a.csv", "b.csv"])] == ["../data/a.csv"] * 2 + ["b.csv"]
    assert FORMS["eval"](model="models/mine")["model"]["model"] == "../models/mine"
    assert FORMS["eval"](model="models/mine", server="http://127.0.0.1:1")["model"]["model"] == "models/mine"


def test_the_second_model_of_the_demo_is_not_run_on_anything_else():
    def other(**given):
        return FORMS["eval"](**{"model": SMOL, "other_model": IN_THE_DEMO} | given)["other"]

    assert "360M" in other()["model"] and other(other_model="n", dataset="gsm8k") == {"model": "n"}
    assert other(dataset="gsm8k") == other(model="m") == other(other_model=None) == {}


def test_the_preview_has_the_columns_and_the_templated_prompt_and_needs_no_weights(project, monkeypatch):
    tiny.saved(project / "tiny")
    tiny.tokenizer(template="[{{ messages[-1].content }}]{{ word }}").save_pretrained(project / "tiny")
    monkeypatch.setattr(Stored, "model", lambda _: pytest.fail("the weights were loaded"))
    (project / "data/q.csv").write_bytes("asked,answer,topic\n<b>One,1,café\n".encode("cp1252"))
    form = FORMS["eval"](model="tiny", dataset="data/q.csv", prompt="Q: {question}", template_options={"word": "GO"})
    for field, entry, label in [("encoding", "cp1252", "Encoding"), ("question", "asked", "Question column")]:
        with pytest.raises(InputError, match=f"{field}= is “{label}”"):
            form.preview()
        form.controls["run", f"items_{field}"].value = entry
    page = form.preview().html
    assert "[Q: &lt;b&gt;One]GO" in page and "question (from asked)" in page and "topic" in page


def test_the_preview_asks_a_server_nothing_and_shows_what_the_run_then_sends(project):
    sums.write(project / "data/sums.csv")
    with MockServer(sums.solver()) as mock:
        form = FORMS["eval"](server=mock.url, dataset="data/sums.csv", n_cases=1)
        page = form.preview().html
        assert not mock.requests
        tk.evaluate(tk.backend(**form["model"]), **form["run"], progress=False)
    assert f">{mock.requests[0].prompt}</pre>" in page


def test_a_blank_benchmark_is_called_the_demo_and_a_server_gets_a_method_that_it_has():
    form = FORMS["test"](server="http://127.0.0.1:1", method="auto")
    path = form.results.keep(world.planted())
    with pytest.warns(UserWarning, match=f"demo benchmark.*{path.name}"):
        assert form["test"]["method"] == "generate"


def test_some_labels_and_rows_of_a_table_with_many(project):
    (project / "data/t.csv").write_text("text,label\n" + "".join(f"Row {n},kind_{n // 10}\n" for n in range(400)))
    form = FORMS["decisions"](examples="data/t.csv")
    assert len(tk.decisions.load_examples(**form["examples"])[0].questions["label"].titles) == 40
    form.controls["examples", "labels"].value, form.controls["examples", "count"].value = "Kind_3, kind_30", "12"
    examples = tk.decisions.load_examples(**form["examples"])
    assert len(examples) == 12 and {example.labels["label"] for example in examples} == {0, 1}
    assert examples[0].questions["label"].titles == ("kind_3", "kind_30")
    with pytest.raises(InputError, match='did you mean "kind_3"'):
        tk.decisions.load_examples(project / "data/t.csv", labels=["kind_1", "knid_3"])


def test_a_review_does_not_carry_over_to_another_document_and_a_saved_benchmark_opens_for_one(project):
    review = tk.widgets.tail.review(world.planted())
    review.drop.value = True
    assert review.number.label == "Question 1 of 6: dropped"
    assert [control.description for control in review.choices].count(f"{review.answer.value} ✓") == 1
    assert len(tk.widgets.tail.review(world.build(world.story(first=500))).benchmark.rows) == 6
    review.benchmark.save(project / "data/bench.json")
    assert len(tk.widgets.tail.review(FORMS["build"](benchmark="data/bench.json").saved).benchmark.rows) == 5
