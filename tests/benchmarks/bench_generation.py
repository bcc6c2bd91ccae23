"""Greedy generation against transformers' batched `generate` and the first release: in f32, models loaded, no cache."""

from tests.benchmarks.harness import against_first_release, in_turns, report, timed
from tests.benchmarks.matmul import counted, share
from tests.shared import SMOL, real_data

PROMPTS, MAX_TOKENS = 32, 192
BATCH_SIZES = (16, 32)


def ours(prompts):
    import toolkit as tk

    model = tk.backend(SMOL, device="cpu", precision="f32", cache=False)
    model.generate(["Warm up"], max_tokens=2)
    seconds, (replies, operations) = counted(model, model.generate, prompts, max_tokens=MAX_TOKENS, temperature=0)
    return seconds, [[reply.raw for reply in replies], operations]


def transformers(prompts, batch_size):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(SMOL, padding_side="left")

    def generate(texts, max_tokens):
        replies = []
        for start in range(0, len(texts), batch_size):
            turns = [[{"role": "user", "content": text}] for text in texts[start : start + batch_size]]
            inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, padding=True, return_tensors="pt")
            output = model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)
            replies += tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return replies

    generate(["Warm up"], 2)
    return timed(generate, prompts, MAX_TOKENS)


def questions():
    import toolkit as tk
    from toolkit.tasks.registry import NAMED

    items = tk.load(real_data("gsm8k/test.jsonl"))[:PROMPTS]
    return [case.prompt for case in NAMED["gsm8k"].cases(items, [(0, row) for row in range(PROMPTS)])]


def main():
    mine, first, peer, size = in_turns(ours, transformers, questions(), BATCH_SIZES)
    assert mine.answers[0] == peer.answers, "the replies differ from transformers'"
    details = (
        f"{mine.seconds:.1f} s and {mine.peak_gib:.1f} GiB against transformers' {peer.seconds:.1f} s and "
        f"{peer.peak_gib:.1f} GiB at batch size {size}; the same text; {share(mine.answers[1], mine.seconds)}"
    )
    work = f"GSM8K, greedy, {PROMPTS} prompts of up to {MAX_TOKENS} tokens"
    yield report(work, peer.seconds / mine.seconds, 1.6, details)
    yield from against_first_release(work, mine, first, 1.4)
