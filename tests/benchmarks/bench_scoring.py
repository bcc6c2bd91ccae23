"""Multiple-choice scoring against lm-eval and the first release: the same requests in f32, models loaded, no cache."""

from tests.benchmarks.harness import against_first_release, in_turns, peer_python, report, timed
from tests.benchmarks.matmul import counted, share
from tests.shared import real_data

MODEL = "HuggingFaceTB/SmolLM2-135M"
BATCH_SIZES = {"arc": (1, 8, 32), "mmlu": (1, 8)}  # the logits of 32 few-shot prompts alone take 3 GiB


def ours(pairs):
    import toolkit as tk

    model = tk.backend(MODEL, device="cpu", precision="f32", cache=False)
    model.score([("Warm", " up")])
    return counted(model, model.score, pairs)


def lm_eval(pairs, batch_size):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    def requests(listed):
        return [Instance("loglikelihood", {}, tuple(pair), index) for index, pair in enumerate(listed)]

    model = HFLM(MODEL, device="cpu", dtype="float32", batch_size=batch_size)
    model.loglikelihood(requests([("Warm", " up")]))
    seconds, results = timed(model.loglikelihood, requests(pairs))
    return seconds, [score for score, _ in results]


def workloads():
    import toolkit as tk

    arc = tk.load(
        real_data("arc/arc_easy_test.jsonl"), question="question.stem", choices="question.choices", answer="answerKey"
    )
    columns = {"choices": [f"choice{n}" for n in range(4)], "answer_base": 0}
    dev, test = (tk.load(real_data(f"mmlu/anatomy_{split}.csv"), **columns) for split in ("dev", "test"))
    for work, target, task, items in [
        ("ARC-Easy, 0-shot, 100 items", 3, tk.Task("arc", method="likelihood"), arc[:100]),
        ("MMLU anatomy, 5-shot, 60 items", 5.5, tk.Task("mmlu", method="letters", examples=dev), test[:60]),
    ]:
        cases = task.cases(items, [(0, row) for row in range(len(items))])
        yield work, target, [(case.prompt, option) for case in cases for option in case.options], BATCH_SIZES[task.name]


def main():
    python = peer_python("lm-eval==0.4.13")
    for work, target, pairs, sizes in workloads():
        mine, first, peer, size = in_turns(ours, lm_eval, pairs, sizes, python)
        scores, operations = mine.answers
        gap = max(abs(a - b) for a, b in zip(scores, peer.answers, strict=True))
        assert gap < 1e-3, f"scores differ from lm-eval's by {gap} nats"
        details = (
            f"{mine.seconds:.1f} s and {mine.peak_gib:.1f} GiB against lm-eval's {peer.seconds:.1f} s and "
            f"{peer.peak_gib:.1f} GiB at batch size {size}; scores within {gap:.0e} nats; "
            + share(operations, mine.seconds)
        )
        yield report(work, peer.seconds / mine.seconds, target, details)
        yield from against_first_release(work, mine, first, 1.3)
