"""When two answers are the same, though they are written differently."""

import re
from decimal import Decimal

# With any sign, decimals, and commas or fixed spaces between its thousands.
_NUMBER = re.compile(
    r"(?<![\w.,])[-+−]?"
    r"(?:(?:[1-9]\d{0,2}(?:[,\u00a0\u2009\u202f]\d{3})+|\d+)(?:\.\d+)?|\.\d+)"
    r"(?![.,]?\d)"
)
FIRST_WORD = re.compile(rf"{_NUMBER.pattern}|-?\d+(?:[.,]\d+)*|\w+")


def meaning(answer: str) -> str:
    """In lower case, and with each number in one form: 2,787.0 and +2787 both give 2787."""
    return _NUMBER.sub(_plain, answer).casefold()


def with_commas(answer: str) -> str:
    """With the thousands of each number set apart, which takes more tokens."""
    return _NUMBER.sub(lambda number: f"{Decimal(_plain(number)):,f}", answer)


def _plain(number: re.Match) -> str:
    value = Decimal(re.sub(r"[,\s]", "", number[0]).replace("−", "-"))
    digits = f"{value:f}" if value else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits
