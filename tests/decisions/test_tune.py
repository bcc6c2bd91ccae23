"""Tuning and adapter files, on small real models."""

import json
import shutil
import subprocess
import sys
from threading import Event

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

import toolkit as tk
from tests import tiny
from tests.decisions.helpers import CREW, FIXTURES, REQUEST, by_state, local, mixed
from toolkit.core.errors import EvalbookError, InputError
from toolkit.core.stopping import Stopped, stop_signal
from toolkit.decisions import benchmark, calibrate, decide, training, tune

PAIRS = [("The lift", " is stuck")]
REPORT = """examples questions rows trained_rows skipped_long epochs steps trainable_tensors trainable_parameters
first_loss final_loss mean_final_epoch_loss rank alpha targets layers learning_rate accumulation batch permutations
resumed_from checkpoints chat_template precision"""
pytestmark = pytest.mark.filterwarnings("ignore:these examples give no best temperature")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.saved(tmp_path_factory.mktemp("models") / "base")


def weights(path):
    return torch.cat([tensor.flatten() for _, tensor in sorted(load_file(path / "adapter_model.safetensors").items())])


def ster_adapter(path, model, tensors=None, **changes):
    """As ster writes one."""
    torch.manual_seed(0)
    shapes = {"query.a": (2, 32), "query.b": (32, 2), "value.a": (2, 32), "value.b": (16, 2)}
    made = {f"layers.1.{name}": torch.randn(shape) for name, shape in shapes.items()} | (tensors or {})
    save_file({name: tensor for name, tensor in made.items() if tensor is not None}, path)
    sidecar = json.loads((FIXTURES / "ster-sidecar.json").read_text()) | {"model": str(model)} | changes
    path.with_suffix(".json").write_text(json.dumps(sidecar))
    return made


def test_it_learns_and_leaves_the_model_as_it_was(tmp_path):
    network, words = tiny.model().train(), tiny.tokenizer()
    model = tk.backend(network, tokenizer=words, cache=False)
    examples = [{"state": f"s{i}", "questions": {"q": CREW}, "answers": {"q": "repair"}} for i in range(4)]
    before, layout, draws = model.score(PAIRS), repr(network), torch.get_rng_state()
    run = tune(model, examples, output=tmp_path / "a", epochs=30, learning_rate=0.01, targets="q_proj,value,down")
    assert model.score(PAIRS) == before and repr(network) == layout and network.training
    assert all(p.requires_grad and p.grad is None for p in network.parameters()) and torch.get_rng_state().equal(draws)
    assert list(run["report"]) == REPORT.split() and run["report"]["targets"] == ["query", "value", "down"]
    assert run["report"]["final_loss"] < run["report"]["first_loss"] / 3
    tuned = tk.backend(network, tokenizer=words, adapter=run)
    with pytest.warns(UserWarning, match="4 of these examples overlap with those used for tuning"):
        assert benchmark(tuned, examples)["metrics"]["nll"] < benchmark(model, examples)["metrics"]["nll"] / 3
    standard = PeftModel.from_pretrained(tiny.model(), tmp_path / "a")
    assert tiny.plain_score(standard, words, *PAIRS[0]) == pytest.approx(tuned.score(PAIRS)[0], abs=1e-4)
    assert tk.open_run(run.save(tmp_path / "run.json")).document == run.document and "<img" in run._repr_html_()


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mistral", "bloom"])
def test_the_loss_is_that_of_the_right_letter_and_any_layout_loads_again(tmp_path, architecture):
    model, examples = local(architecture), mixed(2)
    run = tune(model, examples, output=tmp_path / "x.safetensors", epochs=1, batch_size=5, accumulation=3)
    rows = benchmark(model, examples).rows
    expected = [-order[row.label] for row in rows.itertuples() for order in row.orders]
    assert (run["report"]["rows"], run["report"]["steps"]) == (14, 1)
    assert run["report"]["first_loss"] == pytest.approx(sum(expected) / 14, abs=1e-4)
    settings = {"model": tiny.model(architecture), "tokenizer": tiny.tokenizer()}
    single, standard = (
        tk.backend(**settings, adapter=tmp_path / name).score(PAIRS) for name in ("x.safetensors", "x.peft")
    )
    assert single == standard != model.score(PAIRS)


@pytest.mark.parametrize("template", [None, "<s>{{ messages[0]['content'] }}"])
def test_exactly_one_bos_and_the_state_once(tmp_path, template):
    network = tiny.model()
    passes = tiny.watch(network)
    model = tk.backend(network, tokenizer=tiny.tokenizer(bos=True, template=template))
    tune(model, mixed(1, "~"), output=tmp_path / "a", epochs=1)
    assert passes[-1][0] == 0 and passes[-1].count(0) == 1 == passes[-1].count(tiny.tokenizer().encode("~")[0])


def test_a_base_that_peft_has_wrapped_is_tuned_as_the_base(tmp_path):
    network = tiny.model()
    model = tk.backend(network, tokenizer=tiny.tokenizer())
    tune(model, mixed(2), output=tmp_path / "a", epochs=1)
    wrapped = get_peft_model(network, LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
    tune(model, mixed(2), output=tmp_path / "b", epochs=1)
    assert weights(tmp_path / "a").equal(weights(tmp_path / "b"))
    with pytest.raises(InputError, match="has an adapter"):
        tune(tk.backend(wrapped, tokenizer=tiny.tokenizer()), mixed(2), output=tmp_path / "c")


def test_a_seed_and_a_resumed_run_give_the_same_weights(folder, tmp_path, monkeypatch):
    def run(name, **settings):
        return tune(folder, mixed(3), output=tmp_path / name, epochs=2, warmup_steps=2, **settings)

    whole = run("whole", checkpoint_every=2)
    assert len(whole["report"]["checkpoints"]) == 3
    resumed = run("resumed", resume=whole["report"]["checkpoints"][0])
    assert resumed.rows.equals(whole.rows) and resumed["report"]["resumed_from"] == whole["report"]["checkpoints"][0]
    steps, step, signal = [], training.Trainer.step, Event()

    def counted(*arguments):
        steps.append(step(*arguments))
        if len(steps) == 3:
            signal.set()
        return steps[-1]

    monkeypatch.setattr(training.Trainer, "step", counted)
    token = stop_signal.set(signal)
    with pytest.raises(Stopped) as caught:
        run("stopped")
    stop_signal.reset(token)
    assert "PARTIAL: 3 of 6" in repr(caught.value.partial) and tk.backend(folder, adapter=caught.value.partial)
    run("stopped", resume=True)
    assert len(steps) == 6
    run("other", seed=1)
    same = [weights(tmp_path / name).equal(weights(tmp_path / "whole")) for name in ("resumed", "stopped", "other")]
    assert same == [True, True, False]
    assert run("further", resume=tmp_path / "whole").rows["loss"][0] < whole.rows["loss"][0]
    with pytest.raises(InputError, match="another rank"):
        run("wider", resume=tmp_path / "whole", rank=4)


def test_long_rows_are_skipped_and_layers_are_chosen(folder, tmp_path):
    examples = [*mixed(1), mixed(1)[0] | {"state": "x" * 300}]
    with pytest.warns(UserWarning, match="7 of 14 rows are longer"):
        report = tune(folder, examples, output=tmp_path / "x.safetensors", max_sequence=300, layers="1..2", rank=2)[
            "report"
        ]
    assert (report["trained_rows"], report["skipped_long"], report["trainable_parameters"]) == (7, 7, 224)
    shapes = {name: tuple(tensor.shape) for name, tensor in load_file(tmp_path / "x.safetensors").items()}
    assert shapes == {name: tuple(t.shape) for name, t in ster_adapter(tmp_path / "s.safetensors", folder).items()}
    ours, theirs = (json.loads((tmp_path / name).read_text()) for name in ("x.json", "s.json"))
    assert all(ours[key] == theirs[key] for key in theirs.keys() - {"alpha", "train"})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"max_sequence": 5}, "every training row is too long"),
        ({"layers": "2"}, "layers are 0 to 1"),
        ({"layers": "3..1"}, "half-open"),
        ({"targets": "head"}, "targets must be"),
        ({"rank": 0}, "rank must be"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"resume": "nowhere"}, "not a checkpoint"),
    ],
)
def test_bad_settings_are_refused_and_leave_nothing(folder, tmp_path, settings, words):
    with pytest.raises(InputError, match=words):
        tune(folder, mixed(1), output=tmp_path / "a", **settings)
    assert not (tmp_path / "a").exists()


def test_bad_outputs_and_models_are_refused(folder, tmp_path):
    (tmp_path / "x.json").write_text(json.dumps({"examples": mixed(1)}))
    for model, output, words in [
        (folder, tmp_path / "x.safetensors", "would overwrite"),
        (folder, tmp_path / "x.json", "cannot write"),
        (folder, folder, "model's own folder"),
        (by_state(), tmp_path / "a", "must be a local model"),
    ]:
        with pytest.raises(InputError, match=words):
            tune(model, tmp_path / "x.json", output=output)


def test_ster_s_adapter_adds_alpha_over_rank_times_b_a(folder, tmp_path):
    made, network = ster_adapter(path := tmp_path / "x.safetensors", folder), tiny.model()
    attention = network.model.layers[1].self_attn
    for target, module in [("query", attention.q_proj), ("value", attention.v_proj)]:
        module.weight.data += 3 / 2 * made[f"layers.1.{target}.b"] @ made[f"layers.1.{target}.a"]
    model = tk.backend(folder, adapter=path)
    assert model.score(PAIRS)[0] == pytest.approx(tiny.plain_score(network, tiny.tokenizer(), *PAIRS[0]), abs=1e-3)
    assert model.name == f"{folder} + {path}" and benchmark(model, mixed(1))["adapter"] == str(path)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": "org/other"}, "trained for model 'org/other'"),
        ({"product": "else"}, "product 'else'"),
        ({"schema_version": 3}, "schema_version 3"),
        ({"kind": "reward"}, "kind 'reward'"),
        ({"hidden_size": 64}, "width 64"),
        ({"rank": 3}, "rank 3"),
        ({"targets": ["query"]}, "not among"),
        ({"tensors": {"layers.1.value.b": None}}, "layers.1.value.b is absent"),
        ({"tensors": {"layers.1.value.b": torch.full((16, 2), torch.nan)}}, "not finite"),
        ({"tensors": {"layers.1.value.b": torch.ones(17, 2)}}, "size mismatch|not be fully applied"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(folder, tmp_path, changes, words):
    ster_adapter(tmp_path / "x.safetensors", **{"model": folder} | changes)
    with pytest.raises(EvalbookError, match=words):
        tk.backend(folder, adapter=tmp_path / "x.safetensors").score(PAIRS)


def test_an_adapter_and_a_calibration_know_their_model(folder, tmp_path):
    adapter = tune(folder, mixed(1), output=tmp_path / "a", epochs=1).path
    moved, other = shutil.copytree(folder, tmp_path / "moved" / "base"), tiny.saved(tmp_path / "base", seed=1)
    tuned = tk.backend(moved, adapter=adapter)
    with pytest.raises(InputError, match="weights are not the same"):
        tk.backend(other, adapter=adapter)
    fit = calibrate(tuned, mixed(2, "New"))
    assert decide(tuned, REQUEST, calibration=fit)["adapter"] == adapter
    with pytest.raises(InputError, match=r"fitted with adapter '.*a', not none"):
        decide(moved, REQUEST, calibration=fit)
    tune(folder, mixed(1), output=adapter, epochs=2)
    with pytest.raises(InputError, match=r"fitted with adapter .* weights are not the same"):
        decide(tuned, REQUEST, calibration=fit)
    check = f"r({adapter!r}, {str(folder)!r}); assert 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", f"import sys; from toolkit.backends.adapter_files import resolve_adapter as r; {check}"],
        check=True,
    )
    (tmp_path / "a" / "identity.json").unlink()
    with pytest.raises(InputError, match="correct base_model_name_or_path"):
        tk.backend(other.rename(tmp_path / "other"), adapter=adapter)
    ster_adapter(tmp_path / "x.safetensors", folder)
    (tmp_path / "x.json").unlink()
    with pytest.raises(InputError, match=r"sidecar .*x.json is missing"):
        tk.backend(folder, adapter=tmp_path / "x.safetensors")


def test_the_first_sidecar_and_checkpoint_formats_still_open():
    from toolkit.backends.adapter_files import resolve_adapter
    from toolkit.decisions.checkpoints import _log

    assert resolve_adapter(FIXTURES / "checkpoint-1", "org/tiny") == str(FIXTURES / "checkpoint-1")
    assert [entry["step"] for entry in _log(FIXTURES / "checkpoint-1", "key")] == [1]
