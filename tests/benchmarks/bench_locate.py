"""What `locate` costs a part where every part differs, in forward passes of the candidate on the same texts."""

import statistics

from torch.nn import Linear
from torch.nn.modules.module import register_module_forward_hook

import toolkit as tk
from tests.benchmarks.harness import report, timed
from toolkit.backends.local.patching import Passes, Patcher
from toolkit.suites import QUICK

MODELS = ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"]


def main(models=MODELS, texts=QUICK.neutral_texts[:5]):
    base, candidate = (tk.backend(name, cache=False) for name in models)
    patcher, ids = Patcher(base, candidate), [base.codec.prompt(text, chat=False).tolist() for text in texts]
    reads, products = [(row, at) for row, own in enumerate(ids) for at in range(len(own))], []

    def count(module, _, output):
        products.append(output.numel() * module.in_features if isinstance(module, Linear) else 0)

    def one_pass():
        """With the same kernels and the same batch, and without the KL."""
        return timed(Passes(patcher, ids, reads).base)[0]

    with register_module_forward_hook(count):
        before = [one_pass() for _ in range(5)]
        whole, products[:] = sum(products) / 5, []
        seconds, found = timed(tk.diff.locate, base, candidate, texts, progress=False)
        used, after = sum(products), [one_pass() for _ in range(5)]
    parts, each = found.provenance["differing"], statistics.median(before + after)
    details = (
        f"{parts} parts and {len(found.curve) - 1} further points of the curve on {len(reads)} tokens, all included"
    )
    yield report("locate, multiplications a part", used / whole / parts, 0.75, details, at_most=True)
    details = f"{seconds:.1f} s, where one pass takes {each:.2f} s; {found.headline}"
    yield report("locate, time a part", seconds / each / parts, 0.75, details, at_most=True)
