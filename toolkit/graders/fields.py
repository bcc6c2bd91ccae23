"""Finds the answer's field in a reply that is written as a record. Knows no kind of answer.

Models' JSON is often not valid (single quotes, bare LaTeX), so the fields are matched and not parsed.
"""

import json
import re

from toolkit.graders.phrases import FOREIGN_ANSWER

STRING = r""""(?>(?:[^"\\]|\\.){0,8000})"|'(?>(?:[^'\\\n]|\\.){0,8000})'"""
FIELD = re.compile(
    rf"""(?<=[{{,\s])["'](\w[\w -]{{0,40}})["'] ?:\s{{0,9}}"""
    rf"""({STRING}|\[[^][{{}}]{{0,400}}\]|[^\s"'\[{{,}}](?:[^\n,}}]|,(?=\d)){{0,80}})"""
)
QUALIFIER = r"(?:final|correct|best|selected|chosen|predicted|my|the)?"
# The names of the answer's field, best first. All but the first two count only where the record ends the reply,
# and the last, any lone field that is no commentary, only where the record is the whole reply.
NAMES = [
    re.compile(r"finalanswer"),
    re.compile(
        rf"{QUALIFIER}(?:answers?|ans|答案|答え|정답)(?:letter|choice|option|key|value|number)?|{FOREIGN_ANSWER}"
    ),
    re.compile(rf"{QUALIFIER}(?:choice|option|letter|result|prediction|selection|verdict)|final|selected"),
    re.compile(r"(?!.*(?:reason|expla|analy|though|think|rational|justif|step|work|calc|confid|prob|certain|unit)).*"),
]


def as_statement(text: str) -> str:
    """The text with the answer's field as a labelled line, and without the other fields."""
    fields = [(field, re.sub(r"[ _-]", "", field[1].lower())) for field in FIELD.finditer(text)]
    closes = text.rstrip("`\n ]").endswith("}")
    for names in NAMES if closes else NAMES[:2]:
        named = [field for field, name in fields if names.fullmatch(name)]
        if named and (names is not NAMES[-1] or (len(named) == 1 and re.match(r"\s*(?:`+\w*\s*)?\{", text))):
            before, after = (FIELD.sub("", part) for part in (text[: named[-1].start()], text[named[-1].end() :]))
            return f"{before}\nFinal answer: {_value(named[-1][2])}\n{after}"
    return text


def _value(written: str) -> str:
    if written.startswith("["):
        return re.sub(r"""["']""", "", " ".join(written[1:-1].split()))
    if written[0] not in "\"'":
        return "?" if written.strip() in ("null", "None") else written
    # Only these escapes are undone: the \f of \frac and the \t of \times are none.
    return re.sub(r"""(?:\\u[0-9a-fA-F]{4})+|\\[\\"/]|\\n(?![a-z])""", _unescaped, written[1:-1]).strip() or "?"


def _unescaped(escape: re.Match[str]) -> str:
    return json.loads(f'"{escape[0]}"').encode(errors="replace").decode()
