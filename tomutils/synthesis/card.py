"""The report card's tables, and the runs for two of its lenses. Measures run from 0 to 1."""

from collections.abc import Mapping
from functools import partial

import pandas as pd

from tomutils.bip import baselines, benchmark, generated, planner
from tomutils.bip.policies import Actor
from tomutils.bip.prompts import Wording
from tomutils.errors import MissingDownloadError
from tomutils.models.backends import LocalBackend
from tomutils.report import stats
from tomutils.report.stats import Estimate
from tomutils.rote import protocols, tables
from tomutils.rote.baselines import NaiveModel, RepeatLast
from tomutils.rote.episodes import draw_episodes
from tomutils.rote.methods import pools_of, rote, rote_on
from tomutils.rote.protocols import Method
from tomutils.rote.writers import PythonWriter
from tomutils.synthesis.labels import NO_MODEL
from tomutils.synthesis.study import Study


def rows(lens: str, chance: float | None, measures: Mapping[str, Estimate]) -> pd.DataFrame:
    """One lens's part of the report card: a row for each measure, with its interval and chance."""
    table = pd.DataFrame(
        [{"measure": name, **estimate.named("value")} for name, estimate in measures.items()]
    )
    table[["low", "high"]] = table[["low", "high"]].clip(0, 1)
    return table.assign(lens=lens, chance=chance)[["lens", *table.columns, "chance"]]


def in_words(table: pd.DataFrame) -> str:
    """The model's scores as one line of text, grouped under each lens's notebook number."""
    rows = table[~table.measure.str.endswith(NO_MODEL)].dropna(subset="value")
    texts = rows.measure + rows.value.map(" {:.2f}".format)
    by_lens = texts.groupby(rows.lens.str[:2].to_numpy()).agg(", ".join)
    return "; ".join(f"{lens}: {text}" for lens, text in by_lens.items())


def inverse_planning(study: Study) -> pd.DataFrame:
    """Notebook 03's rows of the card: each method's accuracy on household questions."""
    settings, model, source = study.settings, study.large.model, "MMToM-QA"
    try:
        items = benchmark.stratified(benchmark.load(), settings.card_questions, settings.seed)
    except MissingDownloadError:
        items = generated.questions(settings.card_questions, settings.seed)
        source = "generated questions (stand-in)"
    questions = [item.question for item in items]
    actor = Actor(study.name, lambda: model, Wording(paper_format=settings.paper_format))
    chose_a: dict[str, list[float]] = {
        "asked directly": [
            a == "a" if a else 0.5
            for a in baselines.direct(model, [q.text for q in questions], "ab")
        ],
        "as the planner's policy": [a.choice == "a" for a in planner.answers(questions, actor)],
        f"wording shortcut{NO_MODEL}": list(map(baselines.shortcut, questions)),
        f"rational searcher{NO_MODEL}": [a.choice == "a" for a in planner.answers(questions)],
    }
    accuracies = {
        name: stats.share(
            a if i.answer == "a" else 1 - a for i, a in zip(items, choices, strict=True)
        )
        for name, choices in chose_a.items()
    }
    return rows(f"03 Inverse planning: accuracy on {source}", 0.5, accuracies)


def minds_as_code(study: Study) -> pd.DataFrame:
    """Notebook 05's rows of the card: each method's accuracy at predicting a grid agent."""
    settings, backend = study.settings, LocalBackend(study.large.model)
    episodes = draw_episodes(settings.model_episodes, settings.seed)
    writer = PythonWriter(
        backend, repair=False, max_tokens=settings.program_tokens, reasons=settings.paper_format
    )
    drafts = writer.drafts([e.evidence for e in episodes], settings.written_programs, settings.seed)
    ran = [draft.last == "runs" for pool in drafts for draft in pool]
    writing = f"writing ROTE's programs ({sum(ran)} of {len(ran)} ran)"
    methods: dict[str, Method] = {
        "asked directly": partial(NaiveModel, speaker=backend),
        writing: rote_on(episodes, pools_of(drafts), seed=settings.seed),
        f"repeat last{NO_MODEL}": RepeatLast,
        f"ROTE by search{NO_MODEL}": rote(seed=settings.seed),
    }
    trials = pd.concat(protocols.evaluate(m, episodes, label=n) for n, m in methods.items())
    accuracies = {name: tables.accuracy(trials, name) for name in methods}
    return rows("05 Minds as code: accuracy on the next ten steps", 1 / 6, accuracies)
