"""Each reader of users' files."""

import json
from itertools import product
from pathlib import Path

from benchmarks.uses import Call, use
from benchmarks.uses.inputs import (
    PLACES,
    crossing_steps,
    household_questions,
    named_stories,
    table,
    tomi_text,
)


@use("stories", 1000)
def read_stories_csv(n: int, seed: int) -> Call:
    from tomutils import lookback

    header, *rows = named_stories(n, seed)
    path = table("stories.csv", header, rows)
    return lambda: lookback.read_stories(path)


@use("stories", 1000)
def read_stories_xlsx(n: int, seed: int) -> Call:
    from openpyxl import Workbook

    from tomutils import lookback

    book = Workbook()
    for row in named_stories(n, seed):
        book.worksheets[0].append(row)
    book.save("stories.xlsx")
    return lambda: lookback.read_stories("stories.xlsx")


@use("stories", 1000)
def read_stories_tomi(n: int, seed: int) -> Call:
    from tomutils import lookback

    Path("stories.txt").write_text(tomi_text(n, seed), encoding="utf-8")
    return lambda: lookback.read_stories("stories.txt")


@use("questions", 1000)
def read_questions(n: int, seed: int) -> Call:
    from tomutils import bip

    rows = [(question, "b") for question in household_questions(n, seed)]
    path = table("questions.csv", ["question", "answer"], rows)
    return lambda: bip.read_questions(path)


@use("games", 2)
def read_games(n: int, seed: int) -> Call:
    from tomutils import games

    cells = enumerate(product(range(n), PLACES[:6], PLACES[:6]))
    rows = [(f"game {game}", you, they, i % 7, i % 5 + seed) for i, (game, you, they) in cells]
    path = table("games.csv", ["game", "you", "they", "you_get", "they_get"], rows)
    return lambda: games.read_games(path)


@use("steps", 100)
def read_steps(n: int, seed: int) -> Call:
    from tomutils import rote

    rows = [(*step["observation"].values(), step["action"]) for step in crossing_steps(n, seed)]
    path = table("log.csv", ["light", "queue", "action"], rows)
    return lambda: rote.read_steps(path)


@use("logs of 100 steps", 10)
def read_partnr_logs(n: int, seed: int) -> Call:
    from tomutils.rote import partnr

    (folder := Path(f"logs {seed}")).mkdir()
    graph = "Furniture:\nkitchen: table, counter\n\nObjects:\ncup: table"
    steps = [
        {"curr_graph": graph, "agent_state": f"step {i}", "agent_action": f"{tool}[{place}]"}
        for i, (tool, place) in enumerate(product(["Navigate", "Pick"] * 10, PLACES[:5]))
    ]
    for number in range(n):
        (folder / f"{number}.json").write_text(json.dumps(steps), encoding="utf-8")
    return lambda: partnr.read_logs(folder)


@use("stories", 100)
def read_events(n: int, seed: int) -> Call:
    from tomutils.bip import social

    story = "Ann walked to the kitchen, opened the fridge, grabbed the {} and put it on the table."
    stories = [story.format(["milk", "apple", "wine"][(i + seed) % 3]) for i in range(n)]
    return lambda: list(map(social.read_events, stories))
