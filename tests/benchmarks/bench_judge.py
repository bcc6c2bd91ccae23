"""SmolLM2-1.7B-Instruct as a pairwise judge on LLMBar's 100 natural pairs, against the labels of Zeng et al. (2024).

It reads about 42,000 tokens, so it runs only when it is named. The cache lets it go on after an interrupt.
"""

import json
import sys

from tests.shared import real_data

JUDGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def llmbar():
    """The records, and a run for each of their two outputs."""
    import toolkit as tk

    path = real_data("llmbar/natural_gpt4.json")
    runs = [tk.load_replies(path, question="input", reply=f"output_{side}") for side in (1, 2)]
    return json.loads(path.read_text()), runs


def agreement(result):
    """The share of the verdicts, in both orders, that go to the output that the label calls better."""
    from toolkit.metrics.metric import MetricSpec

    rows = result.rows
    second = rows["metadata"].map(lambda about: about["label"] == 2)
    return MetricSpec("agreement").measure(rows.assign(score=rows["score"].where(second, 1 - rows["score"])))


def main():
    import pytest

    import toolkit as tk

    if "judge" not in sys.argv:
        pytest.skip("it takes 20 minutes; name it to run it")
    result = tk.pairwise(*llmbar()[1], judge=tk.backend(JUDGE, device="cpu", precision="f32"))
    found = agreement(result)
    print(f"agreement with the labels: {found.value:.1%} [{found.ci_low:.1%}, {found.ci_high:.1%}] on {found.n} pairs")
    tied = [max(one, key=one.get) == "C" for both in result.rows["probabilities"].dropna() for one in both if one]
    print(f"a tie is the likeliest single answer in {sum(tied)} of {len(tied)} verdicts")
    print(result.to_markdown(), *result.notes, sep="\n")
    yield found.n == 100
