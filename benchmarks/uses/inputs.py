"""Made-up inputs of any size, in the forms of docs/own-data.md."""

import csv
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

NAMES = ["Ada", "Bo", "Cy", "Dee", "Eli", "Fay", "Gus", "Hal"]
PLACES = ["box", "bag", "drawer", "basket", "jar", "oven", "bowl", "pot"]
DRINKS = ["tea", "milk", "soda", "wine", "beer", "juice"]
MOVES = ["Rock", "Paper", "Scissors"]


def table(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return Path(name)


def named_stories(n: int, seed: int) -> list[list[str]]:
    """A header, and then a row for each story."""
    rng, kinds = random.Random(seed), {"character": NAMES, "container": PLACES, "state": DRINKS}
    rows = [[word for words in kinds.values() for word in rng.sample(words, 2)] for _ in range(n)]
    return [[f"{kind}_{place}" for kind in kinds for place in (1, 2)], *rows]


def tomi_text(n: int, seed: int) -> str:
    rng = random.Random(seed)
    drawn = ((*rng.sample(NAMES, 2), *rng.sample(PLACES, 2)) for _ in range(n))
    return "".join(
        f"1 {one} put the key in the {first}.\n2 {one} left.\n"
        f"3 {other} moved the key to the {second}.\n"
        f"4 Where will {one} look for the key?\t{first}\t1\n"
        for one, other, first, second in drawn
    )


def household_questions(n: int, seed: int) -> list[str]:
    rng, things = random.Random(seed), ["an apple", "a plate", "a salmon", "a cupcake", "a book"]
    places = ["fridge", "stove", "microwave"]
    drawn = ((rng.choice(NAMES), *rng.sample(places, 3), *rng.sample(things, 2)) for _ in range(n))
    return [
        f"What's inside the apartment: The kitchen has a {first}, a {second} and a {third}. The "
        f"{first} holds {seen}. Actions taken by {name}: {name} is in the kitchen. She opens the "
        f"{second} and closes it. She opens the {first} and closes it. Question: Which one of the "
        f"following statements is more likely to be true? (a) {name} has been trying to get "
        f"{seen}. (b) {name} has been trying to get {unseen}."
        for name, first, second, third, seen, unseen in drawn
    ]


def rounds_played(n: int, seed: int) -> Path:
    """Episodes of 100 rounds against a partner who cycles."""
    rng = random.Random(seed)
    rows = ((i // 100, i % 100 + 1, rng.choice(MOVES), MOVES[i % 100 % 3]) for i in range(n))
    return table("rounds.csv", ["episode", "round", "you", "they"], rows)


def crossing_steps(n: int, seed: int) -> list[Any]:
    rng = random.Random(seed)
    seen = [{"light": rng.choice(["red", "green"]), "queue": rng.randrange(12)} for _ in range(n)]
    goes = [[("light", "green"), ("queue", queue)] for queue in range(5)]
    return [
        {"observation": now, "action": "go" if [*now.items()] in goes else "wait"} for now in seen
    ]
