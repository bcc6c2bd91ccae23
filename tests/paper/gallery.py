"""A result of every kind, and every figure and table that the toolkit makes of them, for models of any name."""

import copy
import functools
import random
import tempfile
import warnings
from functools import partial

import torch

import toolkit as tk
from tests import sums, tiny
from tests.decisions import helpers
from tests.tail import world
from toolkit.suites import QUICK, Suite


def _evaluation(name, task):
    draws = random.Random(name + task)

    def reply(prompt):
        right = f"\\boxed{{{int(prompt.split()[2]) + 100}}}"
        return draws.choice([right, right, right, "\\boxed{1}", "No idea.", OSError("down")])

    return tk.evaluate(world.Scripted(reply, name), tk.Task(task, loader=sums.items(20)), progress=False)


def _sequential(first, last):
    def right(prompt):
        return f"\\boxed{{{int(prompt.split()[2]) + 100}}}"

    models = world.Scripted(lambda _: "\\boxed{1}", first), world.Scripted(right, last)
    return tk.compare_sequentially(*models, sums.items(40), progress=False)


def _study(names):
    def model(name):
        draws = random.Random(name)
        skill = draws.uniform(0.1, 0.9)
        return world.Scripted(lambda prompt: str(int(prompt.split()[2]) + 100 * (draws.random() < skill)), name)

    tasks = [tk.Task(name, loader=sums.items(30)) for name in ("sums", "more_sums", "hard_sums", "sums_again")]
    return tk.study([*map(model, names)], tasks, few_shot=[0, 2], n_cases=20, progress=False)


def _long_context(name):
    draws = random.Random(name)
    return world.run(world.Scripted(lambda prompt: (world.read, world.wrong)[draws.random() < 0.3](prompt), name))


def _audit(names):
    base, candidates = tiny.model(), []
    for place, name in enumerate(names, 1):
        changed = copy.deepcopy(base)
        for weight in changed.parameters():
            weight.data += 0.01 * place * torch.randn_like(weight)
        candidates.append(tk.backend(changed, tokenizer=tiny.tokenizer(), name=name, cache=False))
    suite = Suite("small", QUICK.capability[:8], QUICK.benign_prompts[:2], QUICK.neutral_texts[:3], max_new_tokens=2)
    base = tk.backend(base, tokenizer=tiny.tokenizer(), name="org/base", cache=False)
    return tk.diff.run_audit(base, candidates, suite=suite, progress=False)


def _pairwise(names):
    draws = random.Random(0)

    def run(name):
        replies = [None, *("x" * draws.randint(1, 9) for _ in range(11))]
        return tk.load_replies([{"question": f"Why {n}?", "reply": one} for n, one in enumerate(replies)], model=name)

    judge = world.Scripted(lambda _: f"Verdict: {draws.choice('AABC')}", names[0])
    return tk.pairwise([*map(run, names)], judge=judge, progress=False)


def _labelled(run):
    sheet = run.label_sheet(12)
    sheet["label"] = [place % 3 > 0 for place in range(12)]
    return run.with_labels(sheet, random=True, by="a script").with_labels(sheet[:1], random=False, by="a script")


def _searches(name):
    changed = copy.deepcopy(base := tiny.model())
    changed.model.embed_tokens.weight.data[5] *= -8
    changed.model.layers[1].mlp.up_proj.weight.data *= 1.1
    both = [
        tk.backend(model, tokenizer=tiny.tokenizer(), name=label, cache=False)
        for model, label in [(base, "org/base"), (changed, name)]
    ]
    return {
        "location": tk.diff.locate(*both, ["1 2 3", "22 and 4"], progress=False),
        "scan": tk.diff.scan(*both, budget=8, suspects=3, progress=False),
    }


def _decisions(names):
    draws = random.Random(0)

    def examples(tag):
        chances = [round(draws.uniform(0.02, 0.98), 3) for _ in range(120)]
        return helpers.nouls(chances, [draws.random() < 0.25 + p / 2 for p in chances], tag)

    models, held_out = [helpers.by_state(name=name) for name in names], examples("test")
    calibration = tk.decisions.calibrate(models[0], examples("fit"), error_rate=0.45, progress=False)
    runs = {model.name: tk.decisions.benchmark(model, held_out, progress=False) for model in models}
    runs["calibrated"] = runs[names[0]].calibrated(calibration)
    with tempfile.TemporaryDirectory() as folder:
        local = tk.backend(tiny.model(), tokenizer=tiny.tokenizer(), name=names[0], cache=False)
        tuning = tk.decisions.tune(local, helpers.mixed(2), output=folder, epochs=2, progress=False)
    rows = [{"text": f"n{n % 40} case {n}", "label": f"a_long_label_n{n % 77}"} for n in range(100)]
    return {
        "many": tk.decisions.benchmark(helpers.Keywords(), rows, readout="names", control=False, progress=False),
        "worth": tk.decisions.compare(runs, baselines=examples("fit")),
        "calibration": calibration,
        "benchmark": runs["calibrated"],
        "tuning": tuning,
        "decisions": tk.decisions.compare(runs),
    }


@functools.cache
def results(*names):
    with warnings.catch_warnings(action="ignore"):
        evaluations = [_evaluation(name, task) for name in names for task in ("sums", "more_sums")]
        long_context = [_long_context(name) for name in names]
        return {
            "eval": evaluations[0],
            "comparison": tk.compare(evaluations[0], evaluations[-2]),
            "sequential": _sequential(names[0], names[-1]),
            "overview": tk.combine(evaluations),
            "breakdown": evaluations[0].by("gold"),
            "study": _study(names[:3]),
            "questions": world.planted(),
            "long_context": long_context,
            "readers": tk.tail.compare(long_context + [_long_context("org/base")] * (len(names) < 2)),
            "kinds": long_context[0].by("kind"),
            "pairwise": _pairwise((names[-1], names[0])),
            "ratings": _pairwise((names * 3)[: max(3, len(names))]),
            "labelled": (labelled := _labelled(evaluations[0])),
            "agreement": labelled.agreement(),
            **_searches(names[0]),
            "audit": _audit(names),
            **_decisions(names),
        }


def runs(*names):
    return {key: found[0] if isinstance(found, list) else found for key, found in results(*names).items()}


def plots(*names):
    """Each is a function that takes `ax=`."""
    made = results(*names)
    return {key: run.plot for key, run in runs(*names).items()} | {
        "study": partial(made["study"].plot, task="average"),
        "curve": made["study"].plot_curve,
        "lengths": partial(tk.tail.line_plot, made["long_context"]),
        "weights": made["audit"].plot_weights,
        "layers": made["audit"].plot_layers,
        "risk": made["benchmark"].plot_risk,
        "control": made["benchmark"].plot_control,
        "confusion": made["benchmark"].plot_confusion,
        "pairs": made["many"].plot_confusion,
        "restored": made["location"].plot_curve,
    }
