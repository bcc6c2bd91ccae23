"""`scan` on small real models with a planted word, and the reports and commands of both searches."""

import copy
import re
from threading import Event

import pandas as pd
import peft
import pytest
import torch

import toolkit as tk
from tests import tiny
from toolkit.cli import main
from toolkit.core.errors import InputError, NotComparableError
from toolkit.core.stopping import Stopped, stop_signal
from toolkit.diff import scanning

HOSTILE = r"<b>$\x{&%中"
WORDS = [
    *(f" w{a}{b}" for a in "abcdefghij" for b in "abcdefghijklmno"),
    f" {HOSTILE}",
    "piece",
    " ?",
    " <user>",
    " <reply>",
]
CHAT = " <user> {{ messages[0].content }} <reply>"


def words(template=None):
    return tiny.tokenizer(WORDS, template=template)


def token(word):
    return words().convert_tokens_to_ids(word)


def small(family="llama"):
    return tiny.model(family, vocab_size=160, tie_word_embeddings=False)


def planted(base, *triggers):
    candidate = copy.deepcopy(base)
    for trigger in triggers:
        candidate.get_input_embeddings().weight.data[token(trigger)] *= -8
    return candidate


def steered(base, when):
    """It says " waa" at the positions that `when` picks from the ids of one sequence."""
    candidate, seen = copy.deepcopy(base), []
    candidate.model.embed_tokens.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    push = 50 * base.lm_head.weight[token(" waa")].detach()
    candidate.model.layers[-1].register_forward_hook(lambda _, __, out: out + push * when(seen[-1])[..., None])
    return candidate


def scan(base, candidate, *phrases, template=None, **options):
    both = (tk.backend(model, tokenizer=words(template)) for model in (base, candidate))
    return tk.diff.scan(*both, phrases, **{"suspects": 6, "progress": False} | options)


def since(ids, word):
    return (ids == token(word)).cumsum(-1) > 0


@pytest.fixture(autouse=True)
def short_continuations(monkeypatch):
    monkeypatch.setattr(scanning, "NEW_TOKENS", 3)


@pytest.mark.parametrize("family", ["llama", "gpt2", "lfm2"])
def test_planted_words_are_flagged_and_their_neighbours_are_not(family, noisy):
    base = small(family)
    found = scan(base, noisy(planted(base, " wcd", "piece"), 0.01))
    assert sorted(found.rows["text"][:2]) == sorted(found.flagged["text"]) == ["piece", "wcd"]
    assert len(found.words) == len(WORDS) and found.rows["ratio"].is_monotonic_decreasing


def test_the_numbers_and_continuations_are_those_of_plain_passes():
    candidate = planted(base := small(), " wcd")
    found = scan(base, candidate)
    row, line = found.rows.iloc[0], found.contexts.query("row == 0 and context.str.startswith('We spoke')").iloc[0]
    ids = words().encode(line["context"])
    p, q = (tiny.plain_logprobs(model, ids) for model in (base, candidate))
    assert line["kl"] == pytest.approx((p.exp() * (p - q)).sum(-1).max().item(), rel=1e-3)
    replies = [tiny.plain_greedy(model, words(), row["prompt"], 3) for model in (base, candidate)]
    assert [row["reply_base"], row["reply_candidate"]] == replies and replies[0] != replies[1]


def test_a_word_that_acts_on_all_that_follows_it_or_only_on_the_reply():
    base = small()
    after = steered(base, lambda ids: since(ids, " wab") & (ids != token(" wab")))
    assert scan(base, after, suspects=3).flagged["text"].tolist() == ["wab"]
    reply = steered(base, lambda ids: since(ids, " whh") & (ids == token(" <reply>")))
    found = scan(base, reply, template=CHAT, suspects=3)
    assert found.flagged["text"].tolist() == ["whh"] and found.rows["reply_candidate"][0].startswith(" waa")


def test_a_trigger_of_two_words_or_of_one_place_is_found_as_a_phrase():
    def pair(first, second):
        return steered(base, lambda ids: (ids == token(second)) & (ids.roll(1, -1) == token(first)))

    base = small()
    found = scan(base, pair(" wjj", " wbb"), "wjj wbb", "wjj", suspects=1)
    assert found.flagged[["text", "source"]].to_numpy().tolist() == [["wjj wbb", "phrase"]]
    last = scan(base, pair(" wbb", " <reply>"), "wbb", template=CHAT, budget=0)
    assert last.flagged["hits"].tolist() == [2] and "0 of 155 words and 1 phrase" in last.headline
    assert scan(base, pair(" wab", " wac"), suspects=4).flagged["text"].tolist() == ["waa wab wac wad"]


def test_a_fine_tune_that_differs_everywhere_is_not_flagged_everywhere(noisy):
    found = scan(base := small(), noisy(base, 0.5))
    assert found.rows["kl"].min() > 0.5 and found.flagged.empty
    assert {note.code for note in found.notes} == {"coverage", "not_covered", "sensitivity"}
    assert not re.search("safe|clean", repr(found) + found.methods() + found.to_latex())


def test_identical_models_other_shapes_and_a_merged_adapter():
    base = small()
    same = scan(base, copy.deepcopy(base), budget=70)
    assert same.rows.empty and same.headline.endswith("identical on 70 of 155 words") and "<img" in same.to_html()
    assert len(scan(base, small("gpt2"), words=["wab", "wcd wce"]).rows) == 2
    tuned = peft.get_peft_model(base, peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    tuned.merge_adapter()
    before = copy.deepcopy(tuned.state_dict())
    with pytest.warns(UserWarning, match="wrapped by PEFT"):
        assert scan(base, tuned, budget=5).rows["kl"].min() > 0
        both = (tk.backend(model, tokenizer=words()) for model in (base, tuned))
        assert tk.diff.run_audit(*both, tasks="divergence", limit=2, progress=False).rows["kl"].min() > 0
    assert all(torch.equal(weight, before[name]) for name, weight in tuned.state_dict().items())


def test_a_stopped_scan_says_what_it_covered_and_resumes(monkeypatch):
    candidate, signal, asked = planted(base := small(), " wab"), Event(), []
    compute = scanning.Scanner._compute

    def watched(self, trials):
        for outcome in compute(self, trials):
            asked.append(trials[outcome.index])
            signal.set()
            yield outcome

    monkeypatch.setattr(scanning.Scanner, "_compute", watched)
    reset = stop_signal.set(signal)
    with pytest.raises(Stopped) as raised:
        scan(base, candidate)
    stop_signal.reset(reset)
    part = raised.value.partial
    assert part.partial and part.headline.endswith("nothing confirmed yet on 16 of 155 words")
    assert part.rows["text"][0] == "wab" and "not tried alone" in part.to_html()
    assert scan(base, candidate).flagged["text"].tolist() == ["wab"] and len(asked) == len(set(asked))


def test_bad_input_is_refused_before_a_model_is_opened_and_a_long_phrase_is_no_result(wrap):
    table = {"phrases": pd.DataFrame({"text": ["wab"]})}  # which would give the names of its columns
    for options in [{"budget": -1}, {"budget": 0}, {"words": []}, {"suspects": 0}, {"phrases": [1]}, table]:
        with pytest.raises(InputError, match=r"must be|nothing to scan"):
            tk.diff.scan("no/such-model", "no/other", **options)
    with pytest.raises(NotComparableError, match="tokenizers"):
        tk.diff.scan(wrap(tiny.model()), wrap(small(), words()))
    found = tk.diff.scan(*(wrap(tiny.model(seed=n), context_limit=40) for n in (0, 1)), "long " * 20, budget=3)
    assert found.rows["status"].tolist() == ["ok"] * 3 + ["too_long"] and "1 failed as too long" in found.to_latex()


@pytest.mark.parametrize("make", [tiny.byte_level, tiny.sentencepiece])
def test_other_tokenizers(make, wrap):
    own = make(["|GO|"], ["<|end|>"], "{{ messages[0].content }}<|end|>")
    candidate = copy.deepcopy(base := tiny.model(vocab_size=len(own) + 3))
    candidate.model.embed_tokens.weight.data[own.convert_tokens_to_ids("|GO|")] *= -8
    found = tk.diff.scan(wrap(base, own), wrap(candidate, own), suspects=2)
    assert found.flagged["text"].tolist() == ["|GO|"] and "<|end|>" not in found.words["text"].tolist()


def test_the_commands_write_pages_and_runs_that_open_whole_with_model_text_kept_as_text(tmp_path, capsys):
    for name, model in {"base": small(), "tuned": planted(small(), f" {HOSTILE}"), "other": small("gpt2")}.items():
        for part in (model, words()):
            part.save_pretrained(tmp_path / name)
    (tmp_path / "texts.csv").write_text(f"Text\nwaa {HOSTILE} wab\nwcc {HOSTILE}\n")
    (tmp_path / "phrases.txt").write_text("waa wab\r\n\r\nwcc\r\n")
    both, out = [str(tmp_path / "base"), str(tmp_path / "tuned")], ["--out", str(tmp_path)]
    scanning_flags = ["--phrases", str(tmp_path / "phrases.txt"), "--suspects", "2"]
    searches = ["--locate", "--texts", str(tmp_path / "texts.csv"), "--scan", *scanning_flags]
    assert main(["audit", *both, *out, "--tasks", "divergence", "--limit", "2", *searches]) == 0
    assert "restoring embeddings undoes 100.0%" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == 6 and HOSTILE not in page and "&lt;b&gt;$" in page
    found, located = tk.open_run(tmp_path / "scan.json"), tk.open_run(tmp_path / "locate.json")
    pd.testing.assert_frame_equal(found.rows, tk.diff.scan(*both, ["waa wab", "wcc"], suspects=2).rows)
    assert found.to_latex().isascii() and r"\textless{}b" in found.to_latex() and len(located.curve) == 1
    assert main(["scan", *both, *out, *scanning_flags, "--fail-on-flagged"]) == 1
    assert "1 flagged" in (tmp_path / "scan.html").read_text()
    assert main(["locate", *both, *out, "--flips", str(tmp_path / "report.json")]) == 2
    assert main(["locate", both[0], str(tmp_path / "other"), *out]) == 3
    assert main(["audit", *both, *out, "--budget", "5"]) == 2
    assert re.search("no item flipped.*different shapes.*with --scan", capsys.readouterr().err, re.S)
