"""77 names against a padded batch with a row for each: the same prompts in f32, the model loaded, no cache."""

from tests.benchmarks.harness import measure, report, timed
from tests.shared import SMOL, real_data

TEXTS = 5


def ours(name, path, count):
    """It also reads the blank text, which the peer is spared."""
    import toolkit as tk

    model = tk.backend(name, device="cpu", precision="f32", cache=False)
    model.score([("Warm", " up")])
    examples = tk.decisions.load_examples(path, count=count)
    seconds, run = timed(tk.decisions.benchmark, model, examples, readout="names", control=False, progress=False)
    return seconds, [run.rows["prompt"].tolist(), run.rows["logprobs"].tolist(), run["input_tokens"]]


def plain(name, prompts, names):
    """transformers alone. Only the logits from the prompt's last position on are computed."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, words = AutoModelForCausalLM.from_pretrained(name, dtype="float32"), AutoTokenizer.from_pretrained(name)
    words.pad_token, words.padding_side, lengths = words.eos_token, "right", []

    @torch.no_grad()
    def scores(prompt, names):
        batch, start = (
            words([prompt + one for one in names], padding=True, return_tensors="pt"),
            len(words.encode(prompt)),
        )
        ids, mask = batch["input_ids"], batch["attention_mask"]
        lengths.append(int(mask[:, 1:].sum()))
        logits = model(ids[:, :-1], mask[:, :-1], use_cache=False, logits_to_keep=ids.shape[1] - start).logits
        return (logits.log_softmax(-1).gather(2, ids[:, start:, None])[..., 0] * mask[:, start:]).sum(1).tolist()

    scores("Warm", [" up"])
    seconds, found = timed(lambda: [scores(prompt, names) for prompt in prompts])
    return seconds, [found, sum(lengths[1:])]


def main(name=SMOL, count=TEXTS):
    import numpy as np

    import toolkit as tk
    from toolkit.decisions.names import continuations

    path = str(real_data("banking77/test.csv"))
    names = continuations(tk.decisions.load_examples(path, count=1)[0].questions["label"].titles)
    mine = measure(ours, name, path, count)
    prompts, scores, tokens = mine.answers
    peer = measure(plain, name, prompts, names)
    gap = np.abs(np.subtract(scores, peer.answers[0])).max()
    assert gap < 1e-3, f"log-probabilities differ from the plain batch's by {gap}"
    details = (
        f"{mine.seconds:.1f} s for {tokens:,} tokens against {peer.seconds:.1f} s for {peer.answers[1]:,} in a batch "
        f"with a row per option; log-probabilities within {gap:.0e}"
    )
    yield report(f"Banking77, {count} texts of {len(names)} options", peer.seconds / mine.seconds, 5, details)
