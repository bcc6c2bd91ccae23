"""`benchmark`, `calibrate` and `compare`: documents, statistics, refusals and figures."""

import json
import math
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from sklearn.metrics import brier_score_loss, log_loss

import toolkit as tk
from tests import tiny
from tests.decisions.helpers import CREW, FIXTURES, NOW, REQUEST, RISK, Scripted, by_state, local, mixed, nouls
from toolkit.core.errors import BackendError, InputError
from toolkit.core.records import Outcome
from toolkit.core.stopping import Stopped
from toolkit.decisions import benchmark, calibrate, compare, decide
from toolkit.paper.style import render
from toolkit.runs.rows import COLUMNS, table

FOUR = nouls([0.9] * 4, [1, 1, 1, 0])
pytestmark = pytest.mark.filterwarnings("ignore:these examples give no best temperature")


def overconfident(count, seed, tag="case"):
    """It states the logit of the true probability, doubled."""
    random = np.random.default_rng(seed)
    logits = 2.5 * random.normal(size=count)
    chances = np.clip(1 / (1 + np.exp(-2 * logits)), 1e-9, 1 - 1e-9)
    return nouls(chances.tolist(), random.random(count) < 1 / (1 + np.exp(-logits)), tag)


def test_the_worked_calibration_and_its_file(tmp_path):
    run = calibrate(by_state(), FOUR)
    stored = json.loads(run.save(tmp_path / "cal.json").read_text())
    assert (stored["schema"], stored["examples"], stored["questions"]) == ("ster-calibration/1", 4, 4)
    before = {"temperature": 1, "nll": 0.6547, "ece": 0.15, "ece_bins": 10, "accuracy": 0.75}
    assert stored["before"] == pytest.approx(before, abs=1e-4)
    assert stored["after"] == pytest.approx(before | {"temperature": 2, "nll": 0.5623, "ece": 0}, abs=1e-4)
    assert tk.open_run(tmp_path / "cal.json").document == run.document == dict(run)
    for given in (
        run,
        run.document,
        tmp_path / "cal.json",
        FIXTURES / "ster-calibration.json",
        FIXTURES / "calibration-1.json",
    ):
        assert decide(by_state(), FOUR[0], calibration=given)["answers"]["now"]["noul"] == pytest.approx(0.75)


@pytest.mark.parametrize("label", [0, 1])
def test_a_runaway_fit_warns_and_accuracy_stays(label):
    with pytest.warns(UserWarning, match="hit its limit"):
        run = calibrate(by_state(), nouls([0.9] * 4, [label] * 4))
    assert (run.temperature < 1) == label and run["before"]["accuracy"] == run["after"]["accuracy"] == label
    assert "hit its limit" in repr(run)


def test_the_benchmark_document():
    found = benchmark(by_state(), FOUR, ece_bins=10, calibration=FIXTURES / "ster-calibration.json").document
    keys = "model revision adapter chat_template precision calibration permutations examples questions metrics control"
    assert list(found)[:14] == [*keys.split(), "by_type", "latency", "input_tokens"]
    assert found["metrics"] == pytest.approx(
        {"temperature": 2, "nll": 0.5623, "ece": 0, "ece_bins": 10, "accuracy": 0.75}, abs=1e-4
    )
    assert found["by_type"] == {"noul": pytest.approx({"questions": 4, "accuracy": 0.75, "nll": 0.5623}, abs=1e-4)}
    assert found["latency"]["mean_ms_per_example"] == pytest.approx(250 * found["latency"]["total_seconds"])
    assert found["input_tokens"] == 80 and json.dumps(found, allow_nan=False)
    assert "control" not in benchmark(by_state(), FOUR[:1])


def test_the_control_takes_the_next_state_with_another_label_and_runs_no_prompt_twice():
    model = by_state()
    examples = nouls([0.9, 0.8, 0.3, 0.2, 0.7], [1, 1, 0, 0, 1])
    run = benchmark(model, examples)
    assert [state[-1] for state in run.tables["control"]["state"]] == list("23142")
    assert (run["metrics"]["accuracy"], run["control"]["accuracy"], len(model.prompts)) == (1, 0, 10)
    alike = benchmark(model, nouls([0.9] * 3, [1] * 3))
    assert [state[-1] for state in alike.tables["control"]["state"]] == list("120")
    assert alike["estimates"]["accuracy"]["ci_low"] < 0.5


def test_only_labelled_questions_run_and_never_from_the_cache():
    model = by_state(cache=True)
    examples = [example | {"questions": {"now": NOW, "risk": RISK}} for example in FOUR]
    calibrate(model, examples)
    calibrate(model, examples)
    assert len(model.prompts) == 8
    benchmark(model, examples)
    assert len(model.prompts) == 16


def test_metrics_match_scikit_learn_and_intervals_go_by_example():
    examples = overconfident(150, 0)
    run = benchmark(by_state(), examples)
    found, chances = run["estimates"], np.array(run.rows["probabilities"].tolist())
    assert found["nll"]["value"] == pytest.approx(log_loss(run.rows["label"], chances))
    assert found["brier"]["value"] == pytest.approx(brier_score_loss(run.rows["label"], chances, scale_by_half=False))
    assert found["majority_accuracy"]["value"] == run.rows["gold"].value_counts(normalize=True).max()
    keys = [f"q{n}" for n in range(5)]
    copies = [
        e | {"questions": dict.fromkeys(keys, NOW), "answers": dict.fromkeys(keys, e["answers"]["now"])}
        for e in examples
    ]
    copied = benchmark(by_state(), copies)["estimates"]
    for name in ("accuracy", "nll", "ece", "brier"):
        assert found[name]["ci_low"] < found[name]["value"] < found[name]["ci_high"]
        assert copied[name] | {"n": 150} == pytest.approx(found[name], abs=2e-3)


def test_position_bias_score_error_and_soft_labels():
    gold = {"risk": {"label": "2", "probabilities": {"1": 0.5, "2": 0.5}}}
    run = benchmark(Scripted(lambda *_: [0.2, 0.7, 0.1]), [{"state": "x", "questions": {"risk": RISK}, "gold": gold}])
    assert run.position_bias["picked"].tolist() == [0, 1, 0]
    assert run.position_bias[["probability", "right"]].to_numpy().T.ravel() == pytest.approx(
        [0.2, 0.7, 0.1, *[1 / 3] * 3]
    )
    values = run.summary.set_index("metric")["value"]
    assert values[["score_mae", "soft_brier", "soft_kl"]].tolist() == pytest.approx([1, 1 / 6, math.log(1.5)])


def test_a_failure_is_no_wrong_answer(tmp_path):
    good = by_state().script
    model = Scripted(lambda state, options: Outcome(0, "error", error="boom") if "3" in state else good(state, options))
    with pytest.warns(UserWarning, match="left out of every metric: 1 .item 3/now: boom"):
        run = benchmark(model, FOUR)
    assert (run["questions"], run["failed"], run["metrics"]["accuracy"]) == (3, 1, 1)
    assert run.rows["correct"].isna().tolist() == [False, False, False, True]
    assert tk.open_run(run.save(tmp_path / "run.json")).document == run.document
    with pytest.raises(BackendError, match="none of the 1 questions"):
        benchmark(model, FOUR[3:])
    with pytest.raises(InputError, match='example 1, question "now" is too long'):
        benchmark(local(max_position_embeddings=200), [FOUR[0], FOUR[1] | {"state": "x" * 200}])


@pytest.mark.parametrize("work", [benchmark, calibrate])
def test_a_stop_gives_what_is_done(work):
    def progress(done, _):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(Stopped) as caught:
        work(by_state(), FOUR, progress=progress)
    part = caught.value.partial
    assert (
        len(part.rows) == 2 and "PARTIAL" in part._repr_html_() and part["partial"]["done"] < part["partial"]["planned"]
    )
    with pytest.raises(InputError):
        decide(by_state(), FOUR[0], calibration=part)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": "org/other"}, r"calibration .*cal.json was fitted for model 'org/other', not 'org/tiny'$"),
        ({"model": "else/tiny"}, "was fitted for model 'else/tiny', not 'org/tiny'"),
        ({"schema": "ster-calibration/2"}, "schema"),
        *[({"temperature": bad}, "finite and positive") for bad in (0, -1, math.inf, math.nan, "2", None, True)],
        ({"permutations": 1}, "permutations 1, not 0"),
        ({"revision": "abc"}, "revision 'abc', not none"),
        ({"adapter": "x"}, "adapter 'x', not none"),
        ({"evalbook": {"version": 3}}, "upgrade evalbook"),
        ({"evalbook": {"version": 1}}, "damaged"),
    ],
)
def test_a_calibration_that_does_not_fit_is_refused(tmp_path, change, words):
    (path := tmp_path / "cal.json").write_text(json.dumps(calibrate(by_state(), FOUR).document | change))
    model = by_state()
    with pytest.raises(InputError, match=words):
        benchmark(model, FOUR, calibration=path)
    assert not model.prompts


def test_a_calibration_follows_the_weights_not_the_path(tmp_path):
    run = calibrate(tiny.saved(tmp_path / "a" / "m"), mixed())
    (tmp_path / "a").rename(tmp_path / "b")
    assert decide(tmp_path / "b" / "m", REQUEST, calibration=run)["temperature"] == run.temperature
    with pytest.raises(InputError, match="weights are not the same"):
        decide(tiny.saved(tmp_path / "a" / "m", seed=1), REQUEST, calibration=run)


def test_overlap_is_warned_of():
    run = calibrate(by_state(), FOUR)
    with pytest.warns(UserWarning, match="1 of these examples overlap with those used for calibration"):
        tested = benchmark(
            by_state(), [FOUR[0] | {"state": " 0.9  CASE 0"}, *nouls([0.6], [1], "new")], calibration=run
        )
    assert "overlap" in repr(tested)


def test_a_temperature_for_each_type_and_a_bias_for_each_option():
    model = Scripted(lambda _, options: [0.9 if option in ("yes", "cleaning") else 0.1 for option in options])
    labels = [{"now": i % 4 > 0, "crew": "cleaning" if i % 10 else "repair"} for i in range(200)]
    examples = [
        {"state": f"s{i}", "questions": {"now": NOW, "crew": CREW}, "answers": own} for i, own in enumerate(labels)
    ]
    run = calibrate(model, examples, per_type=True)
    found = decide(model, examples[0], calibration=run.document)
    assert found["temperatures"] == pytest.approx({"choice": 1, "noul": 2}) and 1 < found["temperature"] < 2
    assert found["answers"]["now"]["noul"] == pytest.approx(0.75)
    contrary = [example | {"answers": {"now": i % 4 == 0}} for i, example in enumerate(examples)]
    biased = calibrate(model, contrary, bias=True)
    assert decide(model, examples[0], calibration=biased)["answers"]["now"]["noul"] == pytest.approx(0.25, abs=0.01)
    assert (biased["before"]["accuracy"], biased["after"]["accuracy"]) == (0.25, 0.75)


def test_the_guarantees_come_from_reserved_examples_and_hold_on_new_ones():
    examples = overconfident(1200, 1)
    run = calibrate(by_state(), examples, error_rate=0.1, control=False)
    fitted = [example for example, held in zip(examples, run.rows["reserved"], strict=True) if not held]
    assert len(fitted) == 600 and run.temperature == calibrate(by_state(), fitted, control=False).temperature
    assert run.temperature == pytest.approx(2, rel=0.2)
    found = benchmark(by_state(), overconfident(1500, 2, "new"), calibration=run.document, control=False)["estimates"]
    assert found["accepted"]["value"] > 0.3 and found["accepted_error"]["value"] < 0.1
    assert found["set_coverage"]["value"] == pytest.approx(0.9, abs=0.035)
    sure, unsure = (decide(by_state(), one, calibration=run)["answers"]["now"] for one in nouls([0.9999, 0.5], [1, 1]))
    assert (sure["accept"], sure["set"], unsure["accept"], unsure["set"]) == (True, [True], False, [True, False])
    with pytest.warns(UserWarning, match="no threshold .* takes 29 examples"):
        calibrate(by_state(), FOUR, error_rate=0.1)


def test_a_comparison_is_paired_whatever_the_order(tmp_path):
    examples = overconfident(200, 3)
    base, fit = benchmark(by_state(), examples), calibrate(by_state(), overconfident(300, 4, "fit"))
    contrary = Scripted(lambda state, options: by_state().script(state, options)[::-1])
    run = compare(base=base, calibrated=base.calibrated(fit), contrary=benchmark(contrary, examples[:0:-1]))
    table = run.summary.set_index(["run", "metric"])
    assert table.loc["calibrated", "accuracy"][["delta", "p_value", "n"]].tolist() == [0, 1, 199]
    assert table.loc["calibrated", "nll"]["delta"] < 0
    right = base.rows["correct"][1:].to_numpy(bool)
    assert table.loc["contrary", "accuracy"]["p_value"] == pytest.approx(
        tk.metrics.mcnemar(right, ~right), rel=1e-6, abs=0
    )
    assert "1 questions" in run.notes[-1]
    pd.testing.assert_frame_equal(tk.open_run(run.save(tmp_path / "run.json")).summary, run.summary)
    assert base.calibrated(fit)["metrics"] == benchmark(by_state(), examples, calibration=fit)["metrics"]
    for other, words in [
        (benchmark(by_state(), examples, ece_bins=5), "bins"),
        (benchmark(by_state(), FOUR), "in common"),
    ]:
        with pytest.raises(InputError, match=words):
            compare(base=base, other=other)


@pytest.mark.parametrize("width", [3.03, 5.5])
def test_no_figure_clips_or_shrinks_its_text(width):
    names = [f"$a$ <b> a long option name {number}" for number in range(4)]
    examples = [
        e | {"questions": {"q": CREW | {"criteria": dict.fromkeys(names)}}, "answers": {"q": names[i % 4]}}
        for i, e in enumerate(FOUR)
    ]
    named, run = (
        benchmark(Scripted(lambda *_: [0.25] * 4), examples),
        benchmark(by_state(), overconfident(150, 0), ece_bins=15),
    )
    fit = calibrate(by_state(), overconfident(300, 1, "fit"), error_rate=0.2)
    both = compare({"base": run, "tuned, calibrated": run.calibrated(fit)})
    for figure in [
        run.plot(),
        fit.plot(),
        run.calibrated(fit).plot_risk(),
        run.plot_control(),
        named.plot_confusion(),
        both.plot(),
    ]:
        figure.set_size_inches(width, figure.get_figheight())
        render(figure, "png", dpi=50)
        box = figure.get_tightbbox()
        assert min(box.x0, box.y0) >= -0.01 and box.x1 <= width + 0.01 and box.y1 <= figure.get_figheight() + 0.01
        assert min(text.get_fontsize() for text in figure.findobj(Text)) >= 7


def test_the_widgets_keep_text_as_text():
    examples = nouls([0.6, 0.99, 0.9], [0, 0, 1], "<script>$x$")
    run = benchmark(by_state(), examples)
    assert run.mistakes()["top"].tolist() == pytest.approx([0.99, 0.6])
    assert "<script>$x$" in tk.widgets.decisions.mistakes(run).page["lines"][0]["cells"][1]
    box = tk.widgets.decisions.try_state(by_state(), examples, calibration=calibrate(by_state(), FOUR))
    for state, shown in [("0.1", "yes 25%, no 75%"), (" ", "state is missing or blank")]:
        box.state.value = state
        box.button.click()
        assert shown in box.answer.value
    form = tk.widgets.decisions.decisions_form(model="m", permutations=2, tune=True)
    assert form.tune and form["tuning"] == {"permutations": 2} and form["fit"]["permutations"] == 2
    compile(form.code, "form", "exec")


def test_a_calibration_of_the_stored_base_is_refused_for_a_tuned_model_in_memory(tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    calibration = calibrate(tk.backend(tiny.saved(tmp_path / "m")), mixed(2), control=False)
    wrapped = get_peft_model(AutoModelForCausalLM.from_pretrained(tmp_path / "m"), LoraConfig(r=2))
    with pytest.raises(InputError, match=r"fitted with adapter none, not '\(in memory\)'"):
        benchmark(tk.backend(wrapped, tokenizer=tiny.tokenizer()), mixed(2, "Other"), calibration=calibration)


def codes(run):
    return [note.code for note in run.notes]


@pytest.mark.parametrize("work", [benchmark, calibrate])
def test_rows_are_in_the_common_schema_and_open_as_they_were(work, tmp_path):
    run = work(by_state(), FOUR)
    opened = tk.open_run(run.save(tmp_path / "run.json"))
    old = tk.open_run(FIXTURES / f"{run.kind.removeprefix('decisions-')}-1.json")
    for rows in (run.rows, run.tables["control"], old.rows):
        assert rows.dtypes[list(COLUMNS)].equals(table([]).dtypes)
        assert rows["score"].tolist() == rows["correct"].tolist() and rows["choices"][0] == ["yes", "no"]
    assert set(old.rows) == set(run.rows) and "option_mass" not in set(old.summary["metric"])
    pd.testing.assert_frame_equal(opened.rows, run.rows)
    assert codes(opened) == codes(run) and "few_examples" in codes(run)


def test_a_benchmark_of_the_first_release_is_rescaled_and_compared():
    old = tk.open_run(FIXTURES / "benchmark-1.json")
    fitted = old.calibrated(tk.open_run(FIXTURES / "calibration-1.json"))
    assert fitted["metrics"]["temperature"] == pytest.approx(2)
    stored = tk.open_run(FIXTURES / "comparison-1.json")
    assert compare(old=old, fitted=fitted).rows.dtypes.to_dict() == stored.rows.dtypes.to_dict()


@pytest.mark.parametrize("work", [benchmark, calibrate])
@pytest.mark.parametrize(("mass", "low"), [(0.8, False), (8e-11, True)])
def test_the_options_share_of_the_probability_is_reported(work, mass, low):
    model = Scripted(lambda state, options: [mass * p for p in by_state().script(state, options)])
    run = work(model, FOUR)
    assert run.rows["option_mass"].tolist() == pytest.approx([mass] * 4, rel=1e-9, abs=0)
    assert run.summary.groupby("metric")["value"].last()["option_mass"] == pytest.approx(mass, rel=1e-9, abs=0)
    assert ("low_option_mass" in codes(run)) == low == ("mean little" in run.methods())
    found = decide(model, FOUR[0])
    assert found["option_mass"] == {"now": pytest.approx(mass, rel=1e-9, abs=0)}
    assert [note.code for note in found.get("notes", [])] == ["low_option_mass"] * low


def test_a_comparison_leads_with_the_metric_it_is_given(tmp_path):
    sure = Scripted(lambda _, options: [0.8 if option == "severe" else 0.1 for option in options])
    even = Scripted(lambda _, options: [0.1] * len(options))
    runs = {name: benchmark(model, mixed(6), control=False) for name, model in [("even", even), ("sure", sure)]}
    run = tk.open_run(compare(runs, metric="score_mae").save(tmp_path / "run.json"))
    line = run.summary.set_index(["run", "metric"]).loc["sure", "score_mae"]
    assert line[["value", "delta", "n"]].tolist() == pytest.approx([0.9, 0.9 - 2 / 3, 6])
    assert run.headline.endswith("mean error on scores +0.233") and "mean error on scores" in run.to_markdown()
    assert run.plot().axes[0].get_xlabel() == "Mean error on scores"
    assert compare(runs).plot(metric="option_mass").axes[0].get_xlabel() == "Probability on the options"
    for absent in ("soft_kl", "speed"):
        with pytest.raises(InputError, match=f"one of accuracy, .*score_mae, option_mass, not '{absent}'"):
            compare(runs, metric=absent)


def test_a_repeated_example_is_asked_once_and_has_its_own_row():
    model = by_state()
    assert len(benchmark(model, FOUR + FOUR).rows) == 8 and len(model.prompts) == 8


@pytest.mark.parametrize("cache", [True, False])
def test_an_error_part_way_carries_the_rows_and_only_a_cache_continues_them(cache, tmp_path):
    def script(state, options):
        if len(model.prompts) == 5:
            raise BackendError("out of credit")
        return by_state().script(state, options)

    model = Scripted(script, cache=cache and tmp_path)
    with pytest.raises(BackendError, match="out of credit") as caught:
        benchmark(model, FOUR)
    assert len(caught.value.partial.rows) == 2 and codes(caught.value.partial)[0] == "partial"
    with pytest.warns(UserWarning, match="its 4 timed readings") if cache else nullcontext():
        assert benchmark(model, FOUR).rows["cached"].sum() == 2 * cache
    assert len(model.prompts) == 5 + (4 if cache else 8)
    assert not benchmark(model, FOUR).rows["cached"].any()


def test_a_calibration_is_refused_under_other_template_options():
    words = tiny.tokenizer()
    words.chat_template = "{{ tone }}{% for turn in messages %}{{ turn.content }}{% endfor %}"

    def model(**options):
        return tk.backend(tiny.model(), tokenizer=words, **options)

    run = calibrate(model(template_options={"tone": "Curt."}), mixed(2), control=False)
    assert decide(model(template_options={"tone": "Curt."}), REQUEST, calibration=run)["temperature"] == run.temperature
    for other in (model(), model(template_options={"tone": "Warm."})):
        with pytest.raises(InputError, match="other template_options"):
            decide(other, REQUEST, calibration=run)
