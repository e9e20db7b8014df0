"""Reads the ways in which people write one number: 1,234.5, 1.234,5, $1.28, 1,28 €, 59.4%."""

import polars as pl

DASHES = ("-", "--", "---", "\u2013", "\u2014")
"""Reports and spreadsheets write these where there is no number."""
OTHER_MARK = {".": ",", ",": "."}
_CURRENCY_NAMES = """AED ARS AUD BDT BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR JPY
    KES KRW MXN MYR NGN NOK NZD PEN PHP PKR PLN RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR
    kr Kč zł Ft lei TL Rp Rs RM руб грн 円 元 원"""
_CURRENCY = rf"(?:[A-Z]{{0,3}}\p{{Sc}}(?:US|CA)?|(?:{'|'.join(_CURRENCY_NAMES.split())})\.?)"
UNIT = rf"(?:{_CURRENCY}|%)"


def grouped(mark: str) -> str:
    """The pattern of 1,234,567.5, and of India's 12,34,567.5, for the decimal mark `.`"""
    gap = rf"[{OTHER_MARK[mark]} '\u2019\u00a0\u202f]"
    groups = rf"\d{{0,2}}(?:{gap}\d{{3}})+" + r"|\d?(?:,\d\d)+,\d{3}" * (mark == ".")
    return rf"^[+-]?[1-9](?:{groups})(?:[{mark}]\d*)?$"


def without_unit(text: pl.Expr) -> pl.Expr:
    """-$1.28 and the accountant's ($1.28) are -1.28, and 59.4% is 59.4. Any other text stays as it is."""
    signed = text.str.replace("\u2212", "-", literal=True).str.replace(r"^\((\p{Sc}.+)\)$", "-${1}")
    return signed.str.replace(rf"^([+-]?){UNIT}\s*([+-]?[.,]?\d)|(\d)\s*{UNIT}$", "${1}${2}${3}")


def value(text: pl.Expr, mark: str) -> pl.Expr:
    """The number that a stripped text spells under the decimal mark `mark`, or null. 59.4% is 0.594."""
    bare = without_unit(text)
    ungrouped = bare.str.replace_all(rf"[^\d{mark}+-]", "")
    plain = pl.when(~bare.str.contains(OTHER_MARK[mark], literal=True)).then(bare)
    digits = pl.when(bare.str.contains(grouped(mark))).then(ungrouped).otherwise(plain).str.replace(",", ".")
    # An exponent gives exactly the float of 0.594, which a division by 100 does not.
    exponent = pl.when(text.str.contains("%", literal=True)).then(pl.lit("e-2")).otherwise(pl.lit(""))
    return (digits + exponent).cast(pl.Float64, strict=False)
