"""What a reader of a local model's results must know of it, as texts by their codes."""

from collections.abc import Sequence

from toolkit.backends.local.chat import ChatOptions


def chat_notes(options: ChatOptions, unread: Sequence[str], thinks: bool | None) -> dict[str, str]:
    notes = {}
    if thinks:
        notes["thinking_budget"] = (
            f"The model thinks, so max_tokens and stops apply to its answer, and its thought may take "
            f"{options.budget:,} tokens more (thinking_tokens). Letters and decisions are read with no thought."
        )
    if thinks and options.thinking is False:
        notes["thinking_not_off"] = "The model thought in spite of thinking=False, even after an empty thought."
    if options.thinking and thinks is False:
        notes["thinking_not_on"] = "thinking=True did nothing: the model's template has no switch for it."
    if unread:
        notes["ignored_template_options"] = f"No chat template in use reads {' or '.join(unread)} (template_options)."
    return notes


def weight_notes(
    undescribed: Sequence[str], unused: Sequence[str], limit: int | None, declared: int | None
) -> dict[str, str]:
    notes = {}
    if undescribed:
        others = f" and {len(undescribed) - 1:,} more" * (len(undescribed) > 1)
        notes["not_cached"] = (
            f"Results were not cached, since the model's fingerprint does not cover {undescribed[0]}{others}."
        )
    if unused:
        notes["unused_tensors"] = unused_note(unused)
    if limit and declared and limit > declared:
        notes["beyond_context"] = f"context_limit is {limit:,} tokens, and the model declares only {declared:,}."
    return notes


def slow_note(reason: str, beyond: float) -> str:
    """`beyond` is the length up to which requests do share passes."""
    which = f"A request of more than {beyond:,.0f} tokens" if beyond else "Each request"
    return f"{which} takes a plain pass of its own, which gives the same numbers more slowly: {reason}."


def unused_note(names: Sequence[str]) -> str:
    return f"The model does not use {len(names):,} of the checkpoint's tensors, such as {names[0]}."
