"""Numbers as people write them, read exactly. Knows nothing of which number in a reply is the answer."""

import re
import unicodedata
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from functools import lru_cache

from toolkit.graders.statements import unwrap

SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
WORDS = {word: value for value, word in enumerate(f"{SMALL} seventeen eighteen nineteen".split())}
WORDS |= {word: 10 * value for value, word in enumerate(TENS.split(), 2)}
_WORD = rf"(?:{'|'.join([*WORDS, *SCALES])})\b"
SPELLED = re.compile(rf"\b(?:{'|'.join(WORDS)})\b(?:(?:[ -]|(?<=dred) and |(?<=sand) and ){_WORD}){{0,12}}", re.I)

_DIGITS = r"(?:(?!0,)\d{1,3}(?:(?:,\d\d){0,3}(?:,\d{3})+|(?: \d{3})+(?!/))(?!\d)|\d+)"
NUMBER = re.compile(
    r"(?<![A-Za-z\d_.])(?P<sign>(?<![)%])[-+]|(?:negative|minus) )?(?:[$€£¥₹] ?(?P<inner>-)?)?"
    r"(?:(?:(?P<whole>\d+) (?:and )?)?(?P<top>\d+(?:\.\d+)?)/(?P<bottom>0*[1-9]\d*(?:\.\d+)?)"
    rf"|(?P<digits>{_DIGITS}(?:\.\d+)?|\.\d+)"
    r"(?:(?:[eE]| ?[x×*·] ?10\^)\(?(?P<power>[-+]?\d{1,3})(?!\d)\)?)?)"
    rf"(?: (?P<scale>{'|'.join(SCALES)})\b)?(?P<percent> ?(?:%|per ?cent\b))?"
)
# What may follow a number and leave its value alone. A lone letter is a variable unless it is a common unit.
UNITS = re.compile(
    r"(?>(?:[\s./°$€£¥₹₽฿)。\u0400-\u0e7f\u3040-\ud7af]|(?<![A-Za-z])(?!(?:pi|or|sin|cos|tan|log|ln|sqrt)\b)"
    r"(?:[^\W\d_]{2,}+|(?<=[ °/])[mgsLlhNJKVWACF]\b)(?:\^-?\d)?)*)"  # as *+, which early Python 3.11 gets wrong
)
REWRITES = [
    (r"<<[^<>]{0,200}>>", ""),  # GSM8K's calculator notes
    (r"\{,\}|,\\! ?|(?<=\d)(?:\\[, ]|[\u2009\u202f\xa0])(?=\d{3}(?!\d))", ","),
    (r"\^\{? ?\\circ\}?|\\degree", "°"),
    (r"\\[][()]|\\(?:left|right|displaystyle|!)|\$\$|(?<![\\\w])\$(?=[^$\n]{0,80}[^\s\\$]\$(?!\d))|(?<=[\d}%°])\$", ""),
    (r"\\[,;: ]|\\q?quad|[~\xa0]", " "),
    (r"\\([$%])", r"\1"),
    (r"\\(?:times|cdot)", "×"),
    (r"\\approx", "≈"),
    (r"(\d?) ?\\[dtc]?frac ?(?:\{ ?(-?[\d.]+) ?\}|(\d)) ?(?:\{ ?([\d.]+) ?\}|(\d))", r"\1 \2\3/\4\5"),
    (r"\^\{([-+]?\d+)\}", r"^\1"),
    (r"(?<![\w)%] )(?<![\w)%])- (?=[\d.]+/)|(?<![\w%])[–‑](?=[$\d])", "-"),
    (r"(?<![\w*])[*_]([-$\d.,]+)[*_](?![\w*])", r"\1"),
    (r" {2,}", " "),
]


def plain(text: str) -> str:
    """The text with LaTeX, Markdown and typographic forms of numbers written the plain way."""
    text = re.sub("[⁰¹²³⁴-⁹⁻]+", r"^\g<0>", re.sub("[¼-¾⅐-⅞]", r" \g<0>", text))
    text = unwrap(re.sub(r"\\(?:text|mathrm|mbox)\{ ?(?=[A-Za-z])", r" \g<0>", text))
    for pattern, replacement in REWRITES:
        text = re.sub(pattern, replacement, text)
    return unicodedata.normalize("NFKC", text).replace("⁄", "/").replace("−", "-").strip()


def value(number: re.Match[str]) -> Fraction:
    if number["top"]:
        amount = int(number["whole"] or 0) + Fraction(number["top"]) / Fraction(number["bottom"])
    else:
        amount = Fraction(re.sub("[, ]", "", number["digits"])) * Fraction(10) ** int(number["power"] or 0)
    negative = number["inner"] or number["sign"] not in (None, "+")
    return amount * SCALES.get(number["scale"], 1) * (-1 if negative else 1)


def written(number: re.Match[str]) -> str:
    """One spelling for each value: a decimal where that is exact, else a fraction in lowest terms."""
    amount = value(number)
    try:
        text = f"{Context(prec=4000, traps=[Inexact]).divide(Decimal(amount.numerator), amount.denominator):f}"
    except Inexact:
        text = str(amount)
    return text + "%" * bool(number["percent"])


@lru_cache(64)  # one gold answer is read several times for a verdict
def lone(text: str) -> str | None:
    """The number, if the text is one number with at most a unit."""
    text = re.sub(r"^([-+]) ", r"\1", plain(text).lstrip("(≈ "))
    number = NUMBER.match(text)
    return written(number) if number and UNITS.fullmatch(text, number.end()) else None


def is_whole(gold: str) -> bool:
    return bool(re.fullmatch(r"-?\d+%?", lone(gold) or ""))


def with_digits(text: str) -> str:
    """The text with numbers in English words as digits. "One" as a pronoun stays."""

    def digits(words: re.Match[str]) -> str:
        before, after = text[: words.start()], text[words.end() :]
        if re.match(r"[ -](?:and a half|hal[fv]|third|quarter|\w+ths?\b)", after) or (
            words[0].lower() == "one"
            and not re.search(r"\b(?:is|are|ha[sd]|have|only) $" if before or after.strip(". ") else "", before)
        ):
            return words[0]
        total = group = 0
        for word in re.findall(_WORD, words[0].lower()):
            if SCALES.get(word, 0) > 100:
                total, group = total + group * SCALES[word], 0
            else:
                group = group * 100 if word == "hundred" else group + WORDS[word]
        return str(total + group)

    return SPELLED.sub(digits, text)
