"""Which country is a city in? The variable is the country."""

import json
import random
import re
import tarfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from tomutils.errors import unknown
from tomutils.ood.task import ID, Item, Parsed, Task
from tomutils.ood.task_data import (
    GENERATED,
    N_GENERATED,
    RELEASED,
    cities,
    cities_in,
    country_named,
    populations,
    turns,
)
from tomutils.storage.downloads import fetch

FILES = {ID: "ravel_id", "Japanese": "ravel_japanese", "two-shot": "ravel_two_shot"}
N_DEMO_CITIES = 8
Demos = Sequence[tuple[str, str]]  # (city, country)


def parse(item: Item, reply: str) -> Parsed | None:
    """The country named by the reply up to its closing quotation mark, or None if it names none."""
    match = re.match(r'[\s"]*([^"\n]+)', reply)
    country = match and country_named(match[1].rstrip(".,"))
    return Parsed(country, *match.span(1)) if match and country else None


def make_item(demos: Demos, city: str, gold: str | None, setting: str, chat: bool) -> Item:
    key, value = ("市", "国") if setting == "Japanese" else ("city", "country")
    examples = "".join(
        f'{{"{key}": "{name}", "{value}": "{country}"}}, ' for name, country in demos
    )
    start, ask = f'[{examples}{{"{key}": "{city}', f'"{value}": "'
    text, prefill = (f'{start}",', ask) if chat and setting != ID else (f'{start}", {ask}', "")
    return Item(text, gold, entities=(city,), focus=len(start), chat=chat, prefill=prefill)


def demos_from(country: str) -> Demos:
    """The two most populous cities of `country`, as (city, country) examples."""
    usual_name = country_named(country) or country
    if len(names := cities_in(usual_name)) < 2:
        sizes = Counter(cities().values())
        raise unknown("country", country, sorted(name for name in sizes if sizes[name] > 1))
    return [(name, usual_name) for name in names[:2]]


def with_demos(demos: Demos, items: Sequence[Item]) -> list[Item]:
    """Two-shot items for the cities of `items`, each after the same `demos`."""
    return [
        make_item(demos, item.entities[0], item.gold, "two-shot", item.chat)
        for item in items
        if item.entities[0] not in dict(demos)
    ]


def misspelt(city: str) -> str:
    """`city` with two differing neighbouring letters exchanged, as near the middle as possible."""
    places = [k for k in range(2, len(city)) if city[k - 1 : k + 1].islower()]
    places = [k for k in places if city[k - 1] != city[k] and city[k - 1 : k + 1].isalpha()]
    if not places:
        return city + city[-1]
    k = min(places, key=lambda k: abs(k - len(city) / 2))
    return city[: k - 1] + city[k] + city[k - 1] + city[k + 1 :]


def respelt(item: Item, spelling: Callable[[str], str]) -> Item:
    """`item` with its city written by `spelling`. It keeps its entity, and so its split."""
    (city,), end = item.entities, item.focus or 0
    start = item.text[: end - len(city)] + spelling(city)
    return replace(item, text=start + item.text[end:], focus=len(start))


def task(*, chat: bool, folds: int, population: int = 0, own_shifts: bool = False) -> Task:
    """The RAVEL task, on `folds` of the authors' files, or on generated prompts if that is 0.

    A `population` above 0 also generates them, for the cities at least that large.
    Each setting asks about a city once, and never about one that serves as an example.
    """
    folds = 0 if population else folds
    country_of = _ravel_table() if folds else cities()
    queries = {
        name: _released(file, folds) if folds else _generated(name) for name, file in FILES.items()
    }
    demo_cities = {city for drawn in queries.values() for demos, _ in drawn for city, _ in demos}
    prompts = {}
    for name, drawn in queries.items():
        demos_of = {city: demos for demos, city in drawn if city not in demo_cities}
        large_enough = [
            city for city in demos_of if not population or populations()[city] >= population
        ]
        prompts[name] = [
            make_item(demos_of[c], c, country_of.get(c), name, chat) for c in large_enough
        ]
    if own_shifts:
        for name, spelling in (("capitals", str.upper), ("misspelt", misspelt)):
            prompts[name] = [respelt(item, spelling) for item in prompts[ID]]
    return Task(
        "RAVEL",
        prompts,
        parse,
        variable="the city's country",
        tokens=("focus",),
        max_new_tokens=7,
        until=r'\w[^"]*["\n]',
        source=RELEASED if folds else GENERATED,
    )


def _ravel_table() -> dict[str, str]:
    with tarfile.open(fetch("ravel_cities")) as archive:
        member = archive.extractfile("data/ravel_city_entity_attributes.json")
        assert member is not None
        return {city: facts["Country"] for city, facts in json.load(member).items()}


def _released(file: str, folds: int) -> list[tuple[Demos, str]]:
    queries: list[tuple[Demos, str]] = []
    texts = [text for text, _ in turns(file, folds)]
    for text in random.Random(file).sample(texts, len(texts)):
        *demos, city = re.findall(r': "([^"]+)"', text)
        queries.append((list(zip(demos[::2], demos[1::2], strict=True)), city))
    return queries


def _generated(setting: str) -> list[tuple[Demos, str]]:
    rng, asked = random.Random(setting), list(cities())[:N_GENERATED]
    names = {ID: asked[::100], "Japanese": cities_in("Japan"), "two-shot": cities_in("India")}
    demos = [(name, cities()[name]) for name in names[setting][:N_DEMO_CITIES]]
    return [(rng.sample(demos, 2 if setting == "two-shot" else 1), city) for city in asked]
