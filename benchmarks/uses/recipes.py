"""The recipes of docs/recipes.md, and the other calls that need no model."""

import random
from itertools import islice, permutations
from pathlib import Path
from typing import Any

from benchmarks.uses import SMALL_MODEL, Call, use
from benchmarks.uses.inputs import (
    NAMES,
    PLACES,
    crossing_steps,
    household_questions,
    rounds_played,
    tomi_text,
)


@use("pairs", 3)
def map_pairs(n: int, seed: int) -> Call:
    from tomutils import engine

    model, text = engine.load_model(SMALL_MODEL), f"{NAMES[seed]} put the key in the {{}}. It is in"
    chosen = islice(permutations(PLACES, 2), n)
    pairs = [(text.format(a) + " the", text.format(b) + " the", a, b) for a, b in chosen]
    return lambda: engine.map_pairs(model, pairs, layers=range(0, model.n_layers, 3))


@use("strengths", 5)
def steer(n: int, seed: int) -> Call:
    from tomutils import engine

    model, lives = engine.load_model(SMALL_MODEL), f"{NAMES[seed]} lives in"

    def call() -> list[str]:
        texts = [f"{lives} Peru", f"{lives} Japan"]
        peru, japan = engine.capture(model, texts, layers=10, positions=-1)
        prompt = engine.encode(model, f"{lives} Japan, whose capital is")
        at = prompt.find("Japan")
        patches = [engine.steer(model, 10, at, 3 * k / n * (peru - japan)) for k in range(n)]
        return engine.generate(model, [engine.Run(prompt, [p]) for p in patches], max_new_tokens=4)

    return call


@use("prompts", 100)
def fit_predictor(n: int, seed: int) -> Call:
    from tomutils import ood

    asked = random.Random(seed).sample([(a, b) for a in range(10, 120) for b in range(10)], n)
    sums = {f"2+{seed}={2 + seed}, 14+3=17, {a}+{b}=": str(a + b) for a, b in asked}

    def call() -> object:
        ood.fit_predictor(SMALL_MODEL, sums.keys(), sums.values()).save("sums.safetensors")
        return ood.load_predictor("sums.safetensors").predict(list(sums)[:10])

    return call


@use("stories", 10)
def ask_stories(n: int, seed: int) -> Call:
    from tomutils import lookback

    Path("stories.txt").write_text(tomi_text(n, seed), encoding="utf-8")
    stories: Any = lookback.read_stories("stories.txt")
    return lambda: lookback.ask_stories(SMALL_MODEL, stories)


@use("rounds", 10)
def match_with_a_model(n: int, seed: int) -> Call:
    from tomutils import games

    partner = ["cycle", "tit_for_tat"][seed % 2]
    return lambda: games.match(SMALL_MODEL, partner, ["ipd", "rps"][seed // 2], rounds=n)


@use("questions", 100)
def answer(n: int, seed: int) -> Call:
    from tomutils import bip

    questions = household_questions(n, seed)
    return lambda: [bip.answer(question).choice for question in questions]


@use("rounds", 1000)
def match_two_functions(n: int, seed: int) -> Call:
    from tomutils import games

    def mirror(history: list[tuple[str, str]]) -> str:
        return history[-1][1] if history else "Cooperate"

    def every_third(history: list[tuple[str, str]]) -> str:
        return "Cooperate" if len(history) % 3 else "Defect"

    return lambda: games.match(mirror, every_third, "ipd", rounds=n, noise=0.05, seed=seed)


@use("rounds", 1000)
def match_the_tabular_learner(n: int, seed: int) -> Call:
    from tomutils import games

    return lambda: games.per_episode(games.match("Tabular", "cycle", "rps", rounds=n, seed=seed))


@use("rounds", 1000)
def optimal_return(n: int, seed: int) -> Call:
    from tomutils import games

    return lambda: games.optimal_return("rps", "tit_for_tat", n + seed)


@use("rounds", 10_000)
def score_log(n: int, seed: int) -> Call:
    from tomutils import games

    path = rounds_played(n, seed)
    return lambda: games.score_log(path, "rps", partner="cycle")


@use("steps", 100)
def infer_from_a_log(n: int, seed: int) -> Call:
    from tomutils import rote

    steps = crossing_steps(n, seed)
    return lambda: rote.infer(steps).predict(steps[0]["observation"])


@use("episodes", 1)
def infer_in_the_grid(n: int, seed: int) -> Call:
    from tomutils import rote

    episodes = rote.draw_episodes(n, seed=100 + seed)
    return lambda: [rote.infer(episode.steps[:20]) for episode in episodes]


@use("items", 6000)
def bootstrap(n: int, seed: int) -> Call:
    from tomutils.report import stats

    rng = random.Random(seed)
    values = [rng.random() for _ in range(n)]
    return lambda: stats.clustered_mean(values, range(n))
