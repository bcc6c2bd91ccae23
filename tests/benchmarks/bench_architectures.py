"""Attention sinks and recurrent layers against transformers' own batches, on small random models in f32.

The models and requests are those of `evalbook checkup --size small`. Our time includes tokenising and hashing.
"""

from tests.benchmarks.harness import measure, report

FAMILIES = ("gpt-oss", "qwen3.5", "lfm2")


def races(size):
    from toolkit.backends.local.checkup import Subject

    return 0, [finding for family in FAMILIES for finding in Subject(family, size, "cpu").speed()]


def main(size="small"):
    for family, work, ratio, target, verdict, details in measure(races, size).answers:
        assert verdict != "FAILED", f"{family}, {work}: {details}"
        yield report(f"{family}, {work}", ratio, target, details.partition(": ")[2])
