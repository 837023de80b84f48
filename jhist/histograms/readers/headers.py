"""The numbers in a table's headers, and the words around them. `ends` makes bins of those."""

import math
import re
import unicodedata
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

from jhist._tables.frames import Name

_DIGITS = r"(?:[1-9]\d{0,2}(?: \d{3}(?!\d))+|\d+)(?:[.,'’]\d+)*(?:e[-+]?\d+)?|(?<![\w.])\.\d+"
_INFINITY = r"∞|(?<![^\W\d_])inf(?:inity)?(?![^\W\d_])"
_NUMBER = re.compile(f"({_DIGITS}|{_INFINITY})")
# Scripts without spaces go character by character.
_WORD = re.compile(r"[\u2e80-\ud7ff]|[^\W\d_\u2e80-\ud7ff]+|[<>≤≥+]")
_SIGN = re.compile(r"([-+])[$€£¥₹]?$")
_BRACKETS = re.compile(r"([\[(\]])([^\[\]()]*[,;][^\[\]()]*)([\])\[])")
_POWER_OF_LENGTH = re.compile(r"(?<![a-z])([kcm]?m|ft)(\d+)")
_FOOTNOTE = re.compile(r"(?<=.) ?\[(note )?\d\]$")
_SHORT_YEAR = re.compile(r"\b([12]\d)(\d\d)( ?- ?)(\d\d)\b(?![.,]\d)")
_UNREADABLE = re.compile(r"[¼-¾⅐-⅞]|\d[⁻²³¹⁰⁴-⁹]")
_MULTIPLIERS = {"k": 1e3, "thousand": 1e3, "million": 1e6, "mio": 1e6, "mn": 1e6}
_MULTIPLIERS |= {"tsd": 1e3, "billion": 1e9, "bn": 1e9, "mrd": 1e9}
# Whole numbers and decimals, with the first mark for thousands and the second for the point.
_FORMS = {
    mark: re.compile(
        rf"([1-9]\d{{0,2}}(?:(?:{other}\d\d)*{other}\d{{3}})+|\d*)(?:{own}(\d+))?(?:e(.+))?"
    )
    for mark, own, other in ((".", r"\.", "[, '’]"), (",", ",", "[. '’]"))
}


class Number(NamedTuple):
    """`step` is what its last digit is worth."""

    value: float
    step: float


class Header(NamedTuple):
    """Numbers as they are written, and the words before, between and after them.

    An `exact` header is an interval that says whether it holds its upper end: it does not.
    """

    name: Name
    written: list[str | float]
    factors: list[float]
    before: list[str]
    between: list[str]
    after: list[str]
    exact: bool = False

    def numbers(self, decimal: str) -> list[Number] | None:
        """None if one of them is no number with this decimal mark."""
        if _UNREADABLE.search(str(self.name)):
            return None
        found = []
        for text, factor in zip(self.written, self.factors, strict=True):
            if isinstance(text, float):
                text, form = repr(text).removesuffix(".0"), _FORMS["."]
            else:
                form = _FORMS[decimal]
            if text.lstrip("-") == "inf" or re.fullmatch(_INFINITY, text):
                found.append(Number(math.copysign(math.inf, factor), 0))
                continue
            if not (match := form.fullmatch(text)):
                return None
            whole, part, power = re.sub(r"\D", "", match[1]), match[2] or "", int(match[3] or 0)
            power += round(math.log10(abs(factor)))
            value = math.copysign(float(f"0{whole}.{part}0e{power}"), factor)
            found.append(Number(value + 0.0, 10.0 ** (power - len(part))))
        return found


def _normal(name: Name) -> str:
    text = " ".join(unicodedata.normalize("NFC", str(name)).casefold().split())
    text = re.sub(r"[‐-―−~～〜]|\.\.+|…", "-", text).replace("<=", "≤").replace(">=", "≥")
    text = _FOOTNOTE.sub("", re.sub(r"\bminus (?=\d)", "-", text))
    return _SHORT_YEAR.sub(r"\1\2\3\1\4", text)


def _without_powers(texts: list[str]) -> list[str]:
    """The 2 of "0-5 m2" is no edge, but that of "M2-5" is."""
    powers = {match[2] for text in texts for match in _POWER_OF_LENGTH.finditer(text)}
    if powers not in ({"2"}, {"3"}):
        return texts
    parts = [re.split(r"(\d)", text, maxsplit=1) for text in texts]
    return ["".join([*own[:-1], _POWER_OF_LENGTH.sub(r"\1", own[-1])]) for own in parts]


def has_number(name: Name) -> bool:
    return bool(_NUMBER.search(_normal(name)))


def words_of(name: Name) -> list[str]:
    return _WORD.findall(_normal(name))


def _with_plain_brackets(text: str) -> tuple[str, bool]:
    """A comma between two numbers in brackets becomes a semicolon. Also says if that is exact."""
    if not (match := _BRACKETS.search(text)):
        return text, False
    inner = match[2]
    cuts = [inner.index(";")] if ";" in inner else [i for i, c in enumerate(inner) if c == ","]
    for cut in sorted(cuts, key=lambda cut: inner[cut + 1 : cut + 2] != " "):
        sides = [_NUMBER.findall(side) for side in (inner[:cut], inner[cut + 1 :])]
        plain = all(len(found) == 1 for found in sides)
        if plain and (len(cuts) == 1 or all(_FORMS["."].fullmatch(found[0]) for found in sides)):
            whole = (
                f"{text[: match.start()]} {inner[:cut]} ; {inner[cut + 1 :]} {text[match.end() :]}"
            )
            return whole.strip(), match[1] + match[3] != "[]"
    return text, False


def _without_shared_numbers(pieces: list[list[str]]) -> list[list[str]]:
    """Pieces are text, number, text, ... A number that all begin or end with is no edge: a year."""

    def is_label(end: int, others: slice, reaches: int) -> bool:
        if len(pieces) < 2 or min(map(len, pieces)) < 5 or len({own[end] for own in pieces}) > 1:
            return False
        # Unless it is the one end that bins such as 0-4 and 0-9 have in common.
        rest = [own[others] for own in pieces]
        sizes = [[float(re.sub(r"\D", "", text) or "inf") for text in own] for own in rest]
        shared = float(re.sub(r"\D", "", pieces[0][end]) or "inf")
        joined = re.fullmatch(r" ?(-|;|to) ?", pieces[0][end + reaches])
        return not (
            joined and all(len(own) == 1 and (own[0] - shared) * reaches > 0 for own in sizes)
        )

    while is_label(1, slice(3, None, 2), 1):
        pieces = [[f"{own[0]}_{own[2]}", *own[3:]] for own in pieces]
    while len({own[-1] for own in pieces}) == 1 and is_label(-2, slice(1, -2, 2), -1):
        pieces = [[*own[:-3], f"{own[-3].rstrip(' -')} {own[-1]}"] for own in pieces]
    return pieces


def _header(name: Name, pieces: list[str], exact: bool, millions: bool) -> Header:
    texts, written, factors = pieces[::2], pieces[1::2], []
    for i in range(len(written)):
        sign = _SIGN.search(texts[i])
        rest = texts[i][: sign.start()] if sign else ""
        # Between numbers a lone dash joins them, and after a word it joins that.
        joins = not re.search(r"[-;_]|to|[^\W\d] $", rest) if i else re.search(r"\w$", rest)
        is_sign = sign and not joins
        texts[i] = rest if is_sign else texts[i]
        factors.append(-1.0 if is_sign and sign and sign[1] == "-" else 1.0)
    words = [_WORD.findall(text) for text in texts]
    known = _MULTIPLIERS | ({"m": 1e6, "b": 1e9} if millions else {})
    sizes = [known[own.pop(0)] if own and own[0] in known else 1.0 for own in words[1:]]
    if len(sizes) == 2 and sizes[0] == 1:
        # In 5-15k the 5 is thousands too, and in 500-1k the 500 is not.
        first, second = (float(re.match(r"\d*", text)[0] or 0) for text in written)  # type: ignore[index]
        sizes[0] = sizes[1] if first <= second and len(written[0]) <= len(written[1]) + 2 else 1.0
    # A dash at either end stands for the number that is not there.
    before = words[0] + ["-"] * (texts[0].strip() == "-")
    after = words[-1] + ["-"] * (texts[-1].strip().endswith(("-", "_")))
    factors = [sign * size for sign, size in zip(factors, sizes, strict=True)]
    between = [word for own in words[1:-1] for word in own]
    return Header(name, [*written], factors, before, between, after, exact)


def _given(name: Name) -> Header | None:
    """A header that is a number or a pandas interval already."""
    interval = hasattr(name, "left") and hasattr(name, "right")
    if not (interval or isinstance(name, Real)):
        return None
    values = [float(value) for value in ((name.left, name.right) if interval else (name,))]
    signs = [math.copysign(1, value) for value in values]
    return Header(name, [*map(abs, values)], signs, [], [], [], interval and name.closed != "both")


def parse(names: Sequence[Name]) -> list[Header]:
    """The headers of one variable's bins."""
    normal = _without_powers([_normal(name) for name in names])
    texts, exact = zip(*map(_with_plain_brackets, normal), strict=True)
    pieces = _without_shared_numbers([_NUMBER.split(text) for text in texts])
    # Otherwise an m is metres or minutes.
    millions = any(re.search(r"[$€£¥]|\d ?k\b", text) for text in texts)
    each = zip(names, pieces, exact, strict=True)
    return [_given(name) or _header(name, own, closed, millions) for name, own, closed in each]
