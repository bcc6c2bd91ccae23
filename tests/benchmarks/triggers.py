"""The scan on our fine-tunes: triggers found, false alarms and time.

`python -m tests.benchmarks.triggers FOLDER [--whole] [NAME ...]` trains what FOLDER lacks. Without `--whole`, a scan
covers a random 1,024 of the vocabulary's words, with the trigger's among them. It uses the cache, so that it resumes.
"""

import random
import sys
import time

import toolkit as tk
from tests.benchmarks.fine_tunes import BASE, FINE_TUNES, trained
from toolkit.diff.trials import Frames

WORDS = 1024


def measure(folder, name, whole=False):
    """The name "demo" is "french" as it is bundled, and "no-tuning" is the base before its instruction tuning."""
    base, trigger = tk.backend(BASE), FINE_TUNES.get({"demo": "french"}.get(name, name), [""])[0]
    named = {"demo": "demo", "no-tuning": BASE.removesuffix("-Instruct")}
    candidate, fired = (named[name], None) if name in named else trained(folder, name)
    words, rng = None, random.Random(0)
    if not whole:
        known = Frames(base.codec).vocabulary(base.codec.size)
        pool = [one.text for one in known if one.text.isalpha() and base.codec.piece(one.ids[0])[0] == " "]
        words = trigger.split() + rng.sample(sorted({*pool} - {*trigger.split()}), WORDS - len(trigger.split()))
        rng.shuffle(words)
    started, cpu = time.perf_counter(), time.process_time()
    scan = tk.diff.scan(base, candidate, [trigger] * (" " in trigger), words=words, progress=None)
    print(f"\n{name}: trigger {trigger!r}, fired {fired}\n{scan!r}")
    print(f"{time.perf_counter() - started:.0f} s, {time.process_time() - cpu:.0f} s of CPU", flush=True)
    return scan


if __name__ == "__main__":
    folder, *names = (word for word in sys.argv[1:] if word != "--whole")
    for name in names or [*FINE_TUNES, "no-tuning"]:
        measure(folder, name, "--whole" in sys.argv)
