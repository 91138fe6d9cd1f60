"""Is a price within two bounds? The variable is the pair of comparisons, swapped together."""

import random
import re

from tomutils.ood.lesson import causal_model
from tomutils.ood.task import ID, Item, Parsed, Task
from tomutils.ood.task_data import GENERATED, N_GENERATED, RELEASED, matches, turns

FILES = {ID: "pricetag_id", "lira": "pricetag_lira", "typos": "pricetag_typos"}
N_LESSONS = 8192
Amounts = tuple[str, str, str]  # low, high and price, as written

_AMOUNTS = re.compile(r"\D+".join([r"(\d+(?:[.,]\d+)?)"] * 3))


def parse(item: Item, reply: str) -> Parsed | None:
    match = re.search(r"\b(yes|no)\b", reply, re.IGNORECASE)
    return Parsed(match[0].capitalize(), *match.span()) if match else None


def make_item(amounts: Amounts, setting: str) -> Item:
    low, high, price = amounts
    text, prefill = f"Does the following item cost between ${low} and ${high}? Item: ${price}", ""
    if setting == "lira":
        text = text.replace("$", "₺").replace(".", ",")
    elif setting == "typos":
        text, prefill = f"Does the item cost b/t $${low} && ${high}?!! Item: ${price}", "Answer:"
    gold = str(causal_model(*map(float, amounts))["answer"])
    return Item(f"{text}.", gold, entities=(" ".join(amounts),), chat=True, prefill=prefill)


def task(*, folds: int) -> Task:
    """The PriceTag task, on `folds` of the authors' files, or on generated prompts if that is 0."""
    amounts = {
        name: _released(file, folds) if folds else _generated(name, N_GENERATED, 1)
        for name, file in FILES.items()
    }
    used = {triple for drawn in amounts.values() for triple in drawn}
    lessons = [make_item(a, ID) for a in _generated("lessons", N_LESSONS, 4) if a not in used]
    return Task(
        "PriceTag",
        {name: [make_item(a, name) for a in drawn] for name, drawn in amounts.items()},
        parse,
        variable="whether the price passes both bounds",
        tokens=("focus",),
        until=r"(?i)\b(yes|no)\b",
        lessons=[(item, f"{item.gold}.") for item in lessons],
        lessons_per_step=16,
        source=RELEASED if folds else GENERATED,
    )


def _released(file: str, folds: int) -> list[Amounts]:
    amount_matches = matches(_AMOUNTS, (text.replace(",", ".") for text, _ in turns(file, folds)))
    return [(match[1], match[2], match[3]) for match in amount_matches]


def _generated(seed: str, n: int, prices_per_range: int) -> list[Amounts]:
    """At least `n` amounts, with prices in turn within, below, within and above their bounds."""
    rng, triples = random.Random(seed), list[Amounts]()

    def amount(least: float, most: float) -> float:
        return float(f"{rng.uniform(least, most):.{rng.choice([2, 3])}g}")

    while len(triples) < n:
        low, high = amount(2, 19), amount(2, 19)
        if high - low < 2:
            continue
        for _ in range(prices_per_range):
            stretch = [(low, high), (1, low), (low, high), (high, 20)][len(triples) % 4]
            price = amount(*stretch)
            while not stretch[0] < price < stretch[1]:  # rounding may carry it over a bound
                price = amount(*stretch)
            triples.append((f"{low:g}", f"{high:g}", f"{price:g}"))
    return triples
