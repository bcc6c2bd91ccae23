"""Is a language model worth it on four Banking77 intents? It also draws the README's figure.

80 training rows tune it and give the shots, 40 others calibrate, and all 160 test rows of those intents are scored.
"""

import tempfile

from tests.shared import ROOT, SMOL, real_data

INTENTS = ["card_arrival", "exchange_rate", "pin_blocked", "request_refund"]
TARGETS = {"names, 8 shots": 0.85, "names, tuned": 0.9}
QUIET = {"control": False, "progress": False}


def examples(split, rows):
    import pandas as pd

    import toolkit as tk

    table = pd.read_csv(real_data(f"banking77/{split}.csv"))
    chosen = table[table["category"].isin(INTENTS)].sample(frac=1, random_state=0).groupby("category").nth(rows)
    return tk.decisions.load_examples(chosen, instructions="What does the customer want?")


def main(name=SMOL, folder=ROOT / "figures/banking77"):
    import toolkit as tk
    from toolkit.decisions import benchmark, calibrate, compare, load_examples, tune

    tuning_set, calibration_set = examples("train", slice(20)), examples("train", slice(20, 30))
    test_set, shots = examples("test", slice(40)), load_examples(tuning_set, per_label=2)
    model, runs = tk.backend(name, device="cpu", precision="f32"), {}

    def read(label, model, **reading):
        runs[label] = benchmark(model, test_set, **reading, **QUIET)
        runs[label].save(folder / f"{label}.json")
        print(runs[label].headline, flush=True)
        if reading:
            calibration = calibrate(model, calibration_set, **reading, **QUIET)
            print(calibration.headline, runs[label].calibrated(calibration).headline, sep="\n", flush=True)

    read("letters", model)
    read("names", model, readout="names")
    read("names, 8 shots", model, readout="names", shots=shots)
    with tempfile.TemporaryDirectory() as adapter:
        tuning = tune(model, tuning_set, output=adapter, readout="names", progress=False)
        print(f"tuned: {len(tuning.rows)} steps in {tuning.provenance['seconds']:.0f} s", flush=True)
        read("names, tuned", tk.backend(name, adapter=adapter, device="cpu", precision="f32"), readout="names")
    worth = compare(runs, baselines=tuning_set)
    print(worth.to_markdown(), compare({"names, 8 shots": runs["names, 8 shots"]}, baselines=shots).to_markdown())
    tk.export(worth, folder / "worth")
    for label, target in TARGETS.items():
        accuracy = runs[label]["metrics"]["accuracy"]
        print(f"{label}: accuracy {accuracy:.3f} (target {target}, {'met' if accuracy >= target else 'MISSED'})")
        yield accuracy >= target
