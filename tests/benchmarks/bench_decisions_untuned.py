"""Names with no tuning, on seeded random samples of held-out rows: Banking77, SST-5, BoolQ, and another family."""

from tests.benchmarks import bench_decisions_tuning as four
from tests.shared import ROOT, SMOL, real_data

TARGET = 0.4
LEVELS = ["very negative", "negative", "neutral", "positive", "very positive"]


def banking77():
    from toolkit.decisions import load_examples

    return load_examples(real_data("banking77/train.csv"), count=77), load_examples(
        real_data("banking77/test.csv"), count=200
    )


def sst5():
    from toolkit.decisions import load_examples

    layout = {"header": ["label", "text"], "type": "score", "options": LEVELS, "label_base": 1}
    layout["instructions"] = "What is the sentiment of this review?"
    return [
        load_examples(real_data(f"sst5/sst_{part}.txt"), count=n, **layout) for part, n in [("train", 50), ("dev", 150)]
    ]


def boolq():
    from toolkit.decisions import load_examples, split

    path = real_data("boolq/dev_first1000.jsonl")
    return split(load_examples(path, text="passage", instructions_column="question", count=100), 0.8, seed=0)


def four_intents():
    return four.examples("train", slice(20, 30)), four.examples("test", slice(40))


def measure(name, load, folder=ROOT / "figures/untuned"):
    """The accuracy as it is, calibrated on the training rows, and with a bias for each option as well."""
    import toolkit as tk
    from toolkit.decisions import benchmark, calibrate, compare

    model, (training, test) = tk.backend(name, device="cpu", precision="f32"), load()
    plain = benchmark(model, test, readout="names", **four.QUIET)
    plain.save(folder / f"{load.__name__}-{name.rpartition('/')[2]}.json")
    runs = {"names": plain}
    for label, bias in [("calibrated", False), ("with biases", True)]:
        calibration = calibrate(model, training, readout="names", bias=bias, **four.QUIET)
        runs[label] = plain.calibrated(calibration)
        print(f"{runs[label].headline}; prior from {calibration['evalbook']['prior_texts']} texts")
    print(f"{load.__name__}: {plain.headline}", compare(runs, baselines=training).to_markdown(), sep="\n", flush=True)
    return {label: run["metrics"]["accuracy"] for label, run in runs.items()}


def main():
    for label, accuracy in measure(SMOL, banking77).items():
        print(f"77 intents, {label}: {accuracy:.3f} (target {TARGET}, {'met' if accuracy >= TARGET else 'MISSED'})")
        yield accuracy >= TARGET
    for name, load in [(SMOL, sst5), (SMOL, boolq), ("distilbert/distilgpt2", four_intents)]:
        measure(name, load)
