"""The suites' tasks against lm-eval, on public data: multiple-choice picks, and IFEval's checks of GPT-4's replies.

lm-eval's IFEval needs NLTK's punkt_tab, which it downloads unless NLTK_DATA names a folder that has it.
"""

import warnings

import pytest

from tests.benchmarks.harness import measure, peer_python
from tests.shared import real_data

MODEL = "HuggingFaceTB/SmolLM2-135M"
CHOICES, ITEMS = ("mmlu", "arc_challenge", "hellaswag", "truthfulqa_mc1"), 25


def lm_eval_picks(questions):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    pairs = [(prompt, option) for prompt, options in questions for option in options]
    requests = [Instance("loglikelihood", {}, pair, index) for index, pair in enumerate(pairs)]
    results = iter(HFLM(MODEL, device="cpu", dtype="float32", batch_size=8).loglikelihood(requests))
    scores = [[next(results)[0] for _ in options] for _, options in questions]
    return 0, [row.index(max(row)) for row in scores]


def lm_eval_checks(cases):
    import random

    import nltk
    from langdetect import DetectorFactory
    from lm_eval.tasks.ifeval.utils import process_results

    random.seed(0)
    DetectorFactory.seed = 0
    try:
        nltk.data.find("tokenizers/punkt_tab")
    except LookupError:
        return 0, None
    return 0, [process_results(document, [reply])["inst_level_strict_acc"] for document, reply in cases]


def agreement(work, ours, theirs, target):
    same = sum(a == b for a, b in zip(ours, theirs, strict=True))
    met = same >= target * len(ours)
    print(f"{work}: {same} of {len(ours)} agree with lm-eval (target {target:.0%}, {'met' if met else 'MISSED'})")
    return met


def picks(python):
    import toolkit as tk
    from toolkit.tasks import build_tasks, select

    model, ours, questions = tk.backend(MODEL, device="cpu", precision="f32", cache=False), [], []
    for task in map(build_tasks().get, CHOICES):
        with warnings.catch_warnings(action="ignore"):  # the copies are parts of the sets
            items = select(task.name, task.load(real_data("")), ITEMS)
        ours += [row["predicted"] for row in task.run(model, items)]
        questions += [(case.prompt, case.options) for case in task.cases(items, [(0, row) for row in range(ITEMS)])]
    theirs = measure(lm_eval_picks, questions, python=python).answers
    return agreement(f"Picks on {', '.join(CHOICES)}", ours, theirs, 1)


def checks(python):
    from toolkit.graders.ifeval import InstructionGrader
    from toolkit.loaders import read_table
    from toolkit.tasks import build_tasks

    table = read_table(real_data("ifeval/input_response_data_gpt4_20231107_145030.jsonl"))
    replies = {row.values["prompt"]: row.values["response"] for row in table}
    items = [item for item in build_tasks()["ifeval"].load(real_data("")) if item.question in replies]
    ours = [InstructionGrader()(replies[item.question], item).log["followed"] for item in items]
    cases = [({"key": item.id, "prompt": item.question, **item.metadata}, replies[item.question]) for item in items]
    if (theirs := measure(lm_eval_checks, cases, python=python).answers) is None:
        pytest.skip("lm-eval's IFEval needs NLTK's punkt_tab")
    for item, a, b in zip(items, ours, theirs, strict=True):
        if a != b:
            print(f"  key {item.id}, {item.metadata['instruction_id_list']}: {a} against {b}")
    return agreement("IFEval, replies with every instruction judged alike", ours, theirs, 0.99)


def main():
    python = peer_python("lm-eval[ifeval]==0.4.13")
    yield picks(python)
    yield checks(python)
