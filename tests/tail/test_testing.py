import re
from threading import Event

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import proportion_confint
from torch.utils._python_dispatch import TorchDispatchMode

import toolkit as tk
from tests import tiny
from tests.mock_server import MockServer, chat, error
from tests.tail.world import CHARACTERS, Scripted, build, planted, read, run, wrong
from toolkit.core.records import Reply
from toolkit.core.stopping import Stopped, stop_signal
from toolkit.metrics.standard import SCORE


def local(**changes):
    return tk.backend(tiny.model(**changes), tokenizer=CHARACTERS, cache=False)


def by(result, name):
    return result.summary.query("by == @name")


def test_defaults_and_controls():
    model = Scripted(read)
    result = tk.tail.test(model, planted(), progress=False)
    assert result.rows.groupby(["length", "depth"]).size().tolist() == [30] * 6
    assert {request.sampling.temperature for request in model.requests} == {0.8}
    assert len({request.seed for request in model.requests}) == len(model.requests) == 240
    assert result.controls.groupby("control")["correct"].mean().to_dict() == {"evidence_only": 1, "no_document": 0}
    assert by(result, "low_overlap")["questions"].item() == by(result, "high_overlap")["questions"].item() == 3
    cell = by(result, "cell").iloc[0]
    assert (cell.accuracy, cell.n, cell.questions) == (1, 30, 6)
    assert cell.ci_low == pytest.approx(proportion_confint(6, 6, method="wilson")[0])


@pytest.mark.parametrize("settings", [{"method": "greedy"}, {"temperature": 0}])
def test_greedy_asks_once(settings):
    model = Scripted(read)
    assert len(run(model, samples=None, **settings).rows) == 36
    assert {request.sampling.temperature for request in model.requests} == {0}


def test_no_answer_is_wrong_and_an_extractor_never_sees_the_question():
    extractor = Scripted(lambda _: "C")
    result = run(lambda _: "!", grader=extractor)
    assert set(result.rows["status"]) == {"no_answer"} and not result.rows["correct"].any()
    assert extractor.requests
    assert not any(q in str(r.prompt) for r in extractor.requests for q in planted().rows["question"])


def test_the_tokenizer_is_stated_and_prompt_and_reply_are_budgeted():
    bench = planted(lengths=(600,), questions=1)
    result = run(local(), bench, max_tokens=8)
    assert bench.provenance["tokenizer"]["name"] in result.notes[-1]
    assert (result.rows["prompt_tokens"] > result.rows["window_tokens"]).all()
    tight = run(local(max_position_embeddings=int(result.rows["prompt_tokens"].max()) + 2), bench, max_tokens=30)
    assert set(tight.rows["status"]) == {"too_long"}


def test_the_document_comes_first():
    run(model := Scripted(read), lengths=[600], depths=[50])
    row = planted().rows.iloc[0]
    window = planted().window(row.id, 600, 50)
    [prompt] = [prompt for prompt in model.prompts if window in prompt and row.question in prompt]
    assert prompt.index(window) + len(window) < prompt.index(row.question)


def test_the_cap_is_settable_and_cut_offs_are_reported():
    model = Scripted(lambda prompt: Reply(read(prompt), finish_reason="length"))
    result = run(model, max_tokens=7)
    assert {request.sampling.max_tokens for request in model.requests} == {7}
    assert by(result, "all")[["accuracy", "cut_off"]].to_numpy().tolist() == [[0, 36]]
    assert any("Cut off" in note for note in result.notes)


def test_one_error_loses_one_row_and_a_second_run_retries_only_it():
    faults = iter([None] * 20 + [RuntimeError("HTTP 500")])
    model = Scripted(lambda prompt: next(faults, None) or read(prompt), cache=True)
    whole = by(run(model), "all").iloc[0]
    assert (whole.accuracy, whole.n, whole.error, whole.failures_wrong) == (1, 35, 1, 35 / 36)
    assert run(model).rows["correct"].sum() == 36 and len(model.requests) == 49


@pytest.mark.filterwarnings("error", "ignore:Deprecated in traitlets")  # as the oldest ipywidgets is
@pytest.mark.parametrize("done", [1, 21])  # among the controls, and in the grid
def test_stop_gives_a_partial_result(done):
    signal = Event()
    model = Scripted(lambda prompt: (len(model.requests) == done - 1 and signal.set()) or read(prompt))
    token = stop_signal.set(signal)
    with pytest.raises(Stopped) as stopped:
        run(model)
    stop_signal.reset(token)
    assert f"PARTIAL: {done} of 48" in stopped.value.partial._repr_html_()
    assert tk.tail.line_plot(stopped.value.partial).axes
    assert tk.widgets.tail.replies(stopped.value.partial).page["lines"]
    assert stopped.value.partial.effective_length is None


@pytest.mark.parametrize("method", ["generate", "likelihood", "letters"])
def test_a_window_beyond_the_context_did_not_fit(method):
    result = run(local(max_position_embeddings=1000), method=method, max_tokens=2)
    long = result.rows[result.rows["length"] == 1500]
    assert set(long["status"]) == {"too_long"} and long["correct"].isna().all()
    assert by(result, "length")["accuracy"].isna().tolist() == [False, True]
    assert {record["token_lengths"] for record in result.to_tail()} == {600}
    assert [text.get_text() for text in result.plot().axes[0].texts].count("did not fit") == 3


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "too big", type="exceed_context_size_error", n_prompt_tokens=1700, n_ctx=1000),
        error(400, "This model's maximum context length is 1000 tokens. Answer: A"),
        error(500, "Context size has been exceeded.", type="server_error"),
        chat("A", usage={"prompt_tokens": 250}),  # truncated in silence
    ],
    ids=["llama-server-overflow", "vllm-overflow", "shared-context", "silent-truncation"],
)
def test_a_server_that_cannot_hold_a_window(refusal):
    def answer(request):
        usage = {"prompt_tokens": len(request.prompt) // 3}
        return refusal if len(request.prompt) > 1000 else chat(read(request.prompt), usage=usage)

    with MockServer(answer) as mock:
        result = run(tk.backend("m", server=mock.url, retries=0))
    assert result.rows.groupby("length")["status"].unique().map(list).to_dict() == {600: ["ok"], 1500: ["too_long"]}
    assert result.effective_length == 600
    assert "1500 tokens did not fit" in str(result)


def test_a_cell_that_was_not_built_names_those_that_were():
    for settings in ({"lengths": [8000]}, {"depths": [30]}, {"lengths": [600], "depths": [50, 70]}):
        with pytest.raises(tk.EvalbookError, match="lengths 600, 1500 at depths 0, 50, 100"):
            tk.tail.test("./no-such-model", planted(), **settings)


def test_a_window_is_read_once_for_all_its_samples():
    def tokens(samples):
        passes = tiny.watch(network := tiny.model())
        run(tk.backend(network, tokenizer=CHARACTERS, cache=False), planted(questions=2), samples=samples, max_tokens=2)
        return sum(map(len, passes))

    assert tokens(5) <= tokens(1) + 4 * 16  # a token more for each further sample of 12 windows and 4 controls


def test_windows_that_share_a_beginning_are_read_once():
    def tokens(lengths):
        passes = tiny.watch(network := tiny.model())
        model = tk.backend(network, tokenizer=CHARACTERS, cache=False)
        run(model, planted(questions=2), method="likelihood", lengths=lengths, depths=0)
        return sum(map(len, passes))

    assert tokens([600, 1500]) < tokens([1500]) + 2 * 300  # each short window adds its question, and no document


@pytest.mark.parametrize("method", ["generate", "likelihood"])
def test_no_tensor_grows_faster_than_the_window(method):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.size = max(self.size, result.untyped_storage().nbytes() if hasattr(result, "numel") else 0)
            return result

    model = local(max_position_embeddings=10_000, vocab_size=4000)
    bench = planted(lengths=(8000,), depths=(50,), questions=1)
    with Largest() as largest:
        assert run(model, bench, method=method, samples=5, max_tokens=2).rows["status"].ne("too_long").all()
    assert 0 < largest.size < 8000 * 4000  # bytes: under a boolean mask, and a quarter of the logits


@pytest.mark.parametrize(
    ("lost", "expected"), [((), 2400), ((2400,), 1200), ((1200,), 600), ((600,), 0), ((0, 600, 1200, 2400), None)]
)
def test_effective_length(lost, expected):
    def script(prompt):
        size = len(prompt.partition("Question:")[0])
        return wrong(prompt) if min((0, 600, 1200, 2400), key=lambda n: abs(n - size)) in lost else read(prompt)

    assert run(script, planted(lengths=(600, 1200, 2400))).effective_length == expected


def test_effective_length_is_undefined_for_a_guesser_and_85_percent_is_enough():
    guesser = run(lambda _: "C")
    assert guesser.effective_length is None and "near chance" in str(guesser)
    bench = build(lengths=[600], depths=[50], questions=20)
    for missed, expected in [(3, 600), (4, 0)]:
        hard = "|".join(map(re.escape, bench.rows["question"][:missed]))
        result = run(lambda p, hard=hard: wrong(p) if len(p) > 500 and re.search(hard, p) else read(p), bench)
        assert result.effective_length == expected


@pytest.mark.parametrize("samples", [5, 25])  # a cell, and a length over five depths
@pytest.mark.parametrize(
    ("mean", "concentration"), [(0.17, 20), (0.5, 0.1), (0.5, 2), (0.8, 1), (0.95, 0.5), (0.95, 20)]
)
def test_intervals_cover_with_ten_questions(mean, concentration, samples):
    """Each question has its own chance of being answered; a low concentration makes it all or nothing."""
    draws, ids, trials = np.random.default_rng(0), np.repeat(np.arange(10), samples), 300
    chances = draws.beta(mean * concentration, (1 - mean) * concentration, (trials, 10))
    covered = 0
    for correct in draws.random((trials, len(ids))) < chances[:, ids]:
        score = SCORE.measure(pd.DataFrame({"id": ids, "status": "ok", "score": correct}))._asdict()
        covered += score["ci_low"] <= mean <= score["ci_high"]
    assert covered / trials >= 0.93


def test_the_summary_is_clustered_by_question():
    easy = planted().rows["question"][:3].tolist()
    result = run(lambda prompt: read(prompt) if any(q in prompt for q in easy) else wrong(prompt), samples=5)
    low, high = proportion_confint(3, 6, method="wilson")
    for line in result.summary.query("by in ['all', 'length', 'depth', 'cell']").itertuples():
        assert (line.accuracy, line.ci_low, line.ci_high) == pytest.approx((0.5, low, high))
