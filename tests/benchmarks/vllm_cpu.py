"""`python -m tests.benchmarks.vllm_cpu PYTHON`: the generation benchmark beside vLLM's CPU build, one try each.

PYTHON is that of an environment with vLLM, pytest and this project's dependencies.
"""

import sys

from tests.benchmarks.bench_generation import MAX_TOKENS, ours, questions
from tests.benchmarks.harness import machine, measure, timed
from tests.shared import SMOL


def vllm(prompts):
    import toolkit as tk

    with tk.backend(SMOL, engine="vllm", precision="f32", max_model_len=1024, cache=False) as model:
        model.generate(["Warm up"], max_tokens=2)
        seconds, replies = timed(model.generate, prompts, max_tokens=MAX_TOKENS, temperature=0)
    return seconds, [reply.raw for reply in replies]


def main(python):
    prompts = questions()
    peer, mine = measure(vllm, prompts, python=python), measure(ours, prompts)
    same = sum(a == b for a, b in zip(mine.answers[0], peer.answers, strict=True))
    print(f"{machine()}\n{peer.seconds / mine.seconds:.2f}x: {mine.seconds:.1f} s against vLLM's {peer.seconds:.1f} s")
    print(f"{same} of {len(prompts)} replies the same")


if __name__ == "__main__":
    from tests.benchmarks import vllm_cpu  # under its own name, by which the other process imports it

    vllm_cpu.main(sys.argv[1])
