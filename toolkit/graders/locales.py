"""Rewrites the numbers of other languages in plain digits. Knows nothing of which number is the answer."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache, partial

from babel import Locale, UnknownLocaleError
from babel.numbers import get_decimal_symbol

GAP = r"(?:[ \xa0\u2009\u202f'’]|\\[, ])"
FIGURE = re.compile(rf"(?<![\d_^])(?<!\d[.,:/])\d{{1,30}}(?:[.,]\d{{1,30}}|{GAP}\d{{3}}(?![\d/])){{1,12}}(?![.,]?\d)")
EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # thousands in one country, and thousandths in the next
WITH_POINT = re.compile(r"(?:[1-9]\d{0,2}(?:(?:,\d\d)*(?:,\d{3})+|(?: \d{3})+)|\d+)(?:\.\d+)?")
WITH_COMMA = re.compile(r"(?:[1-9]\d{0,2}(?:[. ]\d{3})+|\d+)(?:,\d+)?")
PLAIN = r"\d{1,30}(?:\.\d{1,30})?"

HAN_DIGITS = "〇零一二两三四五六七八九"
HAN_SCALES = {scale: int(unicodedata.numeric(scale)) for scale in "十百千万萬亿億"} | {
    "천": 1000,
    "만": 10**4,
    "억": 10**8,
}
HAN_SCALE = r"(?:[十万萬亿億천억]|만(?!큼)|百(?!分)|千(?![克米瓦卡焦帕赫]))"  # not per cent, nor the kilo of a unit
HAN_MIXED = re.compile(
    rf"(?<![\d.])(?:{PLAIN} ?{HAN_SCALE}{{1,2}}(?:零|(?<=[만억]) (?=\d))?){{1,6}}(?:\d{{1,8}}(?!\d))?"
)
HAN_WORD = rf"((?!一[共起样些定直般下])[{HAN_DIGITS}十](?:[{HAN_DIGITS}]|{HAN_SCALE}){{0,20}})"


def in_plain_digits(text: str, language: str | None, *, whole: bool) -> str:
    """The text with each number in ASCII digits, a decimal point, and no separator of thousands or word for them.

    Most numbers show by their shape what their marks mean. 1.250 and 1,250 are read as in English, unless the language
    or another number of the text has a decimal comma. Both styles then occur, so they are 1250 if a `whole` number is
    due, and 1.25 if not.
    """
    locale = _locale(language)
    text = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)
    text = re.sub(r"(?<=\d)(?:\{([.,])\}|(,)\\! ?)(?=\d)", r"\1\2", text)
    text = re.sub(r"(?<=\d)[٫．](?=\d)", ".", re.sub(r"(?<=\d)[٬，](?=\d{3}(?!\d))", ",", text))
    commas = bool(locale and get_decimal_symbol(locale) == ",") or any(map(_has_decimal_comma, FIGURE.finditer(text)))
    text = FIGURE.sub(partial(_figure, either=("" if whole else ".") if commas else None), text)
    text = HAN_MIXED.sub(lambda number: _han(number[0]), text)
    stated = "(?<=答案[是为為:：]|答えは)|(?<=答えは、)" if re.search(r"\d", text) else ""
    text = re.sub(f"(?:{stated}){HAN_WORD}", lambda number: _han(number[0]), text)
    return _without_scales(text, locale) if locale else text


@lru_cache(maxsize=256)
def _locale(language: str | None) -> Locale | None:
    try:
        return Locale.parse(language.replace("-", "_")) if language else None
    except (ValueError, UnknownLocaleError):  # a column of that name may hold anything
        return None


def _is_pair(figure: re.Match[str]) -> bool:
    """A point, an interval or a set, such as (1,5)."""
    around = figure.string[max(0, figure.start() - 2) : figure.start()], figure.string[figure.end() : figure.end() + 2]
    return bool(re.search(r"(?:[(\[]|[\\_]\{)-?$", around[0]) and re.match(r"[)\]}]|\\[}r]", around[1]))


def _has_decimal_comma(figure: re.Match[str]) -> bool:
    written = re.sub(GAP, " ", figure[0])
    return bool(WITH_COMMA.fullmatch(written)) and not WITH_POINT.fullmatch(written) and not _is_pair(figure)


def _figure(figure: re.Match[str], either: str | None) -> str:
    written = re.sub(GAP, " ", figure[0])
    if either is not None and EITHER.fullmatch(written):
        return re.sub("[.,]", either, written)
    if _has_decimal_comma(figure):
        return re.sub("[. ]", "", written).replace(",", ".")
    return re.sub("[, ]", "", written) if WITH_POINT.fullmatch(written) and not _is_pair(figure) else figure[0]


def _total(parts: list[Decimal | int]) -> str:
    """Figures (Decimal) and scales (int) in the order spoken. A scale multiplies all that is smaller before it."""
    terms: list[Decimal] = []
    for part in parts:
        if isinstance(part, Decimal):
            terms.append(part)
            continue
        smaller = [terms.pop()] if terms else []
        while terms and terms[-1] < part:
            smaller.append(terms.pop())
        terms.append((sum(smaller) or Decimal(1)) * part)
    return f"{sum(terms, Decimal(0)).normalize():f}"


def _han(number: str) -> str:
    """As 6万4千, 1億2000万 or 三百零五. In 6万4, the last digit counts the next place down."""
    digits = re.sub("^十|(?<=[百千万萬亿億零])十", "1十", number).translate(str.maketrans(HAN_DIGITS, "001223456789"))
    parts = [HAN_SCALES.get(part) or Decimal(part) for part in re.findall(rf"{PLAIN}|\S", digits)]
    if re.search(r"[百千万萬亿億]\d$", digits):
        parts[-1] = Decimal(parts[-1] * parts[-2] / 10)
    return _total(parts)


@lru_cache(maxsize=256)
def _scales(locale: Locale) -> tuple[dict[str, int], bool]:
    """The language's words for thousands and more, and whether they go before the figure."""
    scales, leading = {}, False
    for style in locale.compact_decimal_formats.values():
        for patterns in style.values():
            for size, pattern in patterns.items():
                form = pattern.pattern.partition(";")[0]
                word = " ".join(re.sub("[0'.]", "", form).split()).lower()
                if len(word) > 2 and "0" in form:  # a letter or two could be a unit; French has a bare "mille" too
                    scales[word], leading = int(size) // 10 ** (form.count("0") - 1), not form.startswith("0")
    return scales, leading


def _without_scales(text: str, locale: Locale) -> str:
    """As 64 mil, 1,5 Millionen or elfu 64."""
    scales, leading = _scales(locale)
    if not scales:
        return text
    word = rf"(?:{'|'.join(map(re.escape, sorted(scales, key=len, reverse=True)))})(?![a-zà-ÿа-я])"
    term = rf"\b{word} {PLAIN}" if leading else rf"{PLAIN} ?{word}"

    def total(number: re.Match[str]) -> str:
        found = re.findall(rf"{PLAIN}|{word}", number[0].lower())
        return _total([scales.get(part) or Decimal(part) for part in (found[::-1] if leading else found)])

    run = term if leading else rf"(?<![\d.]){term}(?: {term}){{0,4}}(?: \d{{3}}(?![.,]?\d))?"
    return re.sub(run, total, text, flags=re.I)
