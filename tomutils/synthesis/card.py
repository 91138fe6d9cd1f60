"""The report card's lenses that need runs of their own. Every measure runs from 0 to 1."""

from collections.abc import Mapping
from functools import partial

import pandas as pd

from tomutils import stats
from tomutils.bip import baselines, benchmark, generated, planner
from tomutils.bip.policies import Actor
from tomutils.bip.prompts import Wording
from tomutils.downloads import MissingDownloadError
from tomutils.rote import protocols, tables
from tomutils.rote.baselines import NaiveModel, RepeatLast
from tomutils.rote.episodes import draw_episodes
from tomutils.rote.methods import pools_of, rote, rote_on
from tomutils.rote.protocols import Method
from tomutils.rote.writers import PythonWriter
from tomutils.speakers import LocalSpeaker
from tomutils.stats import Estimate
from tomutils.synthesis.study import Study

NO_MODEL = " (no model)"


def rows(lens: str, chance: float | None, measures: Mapping[str, Estimate]) -> pd.DataFrame:
    table = pd.DataFrame(
        [{"measure": name, **own.named("value")} for name, own in measures.items()]
    )
    table[["low", "high"]] = table[["low", "high"]].clip(0, 1)
    return table.assign(lens=lens, chance=chance)[["lens", *table.columns, "chance"]]


def in_words(table: pd.DataFrame) -> str:
    """The model's own rows, after the number of each lens."""
    own = table[~table.measure.str.endswith(NO_MODEL)].dropna(subset="value")
    texts = own.measure + own.value.map(" {:.2f}".format)
    by_lens = texts.groupby(own.lens.str[:2].to_numpy()).agg(", ".join)
    return "; ".join(f"{lens}: {text}" for lens, text in by_lens.items())


def inverse_planning(study: Study) -> pd.DataFrame:
    own, model, source = study.settings, study.large.model, "MMToM-QA"
    try:
        items = benchmark.stratified(benchmark.load(), own.card_questions, own.seed)
    except MissingDownloadError:
        items = generated.questions(own.card_questions, own.seed)
        source = "generated questions (stand-in)"
    asked = [item.question for item in items]
    actor = Actor(study.name, lambda: model, Wording(paper_format=own.paper_format))
    chose_a: dict[str, list[float]] = {
        "asked directly": [
            a == "a" for a in baselines.direct(model, [q.text for q in asked], "ab")
        ],
        "as the planner's policy": [a.choice == "a" for a in planner.answers(asked, actor)],
        f"wording shortcut{NO_MODEL}": list(map(baselines.shortcut, asked)),
        f"rational searcher{NO_MODEL}": [a.choice == "a" for a in planner.answers(asked)],
    }
    accuracies = {
        name: stats.share(a if i.answer == "a" else 1 - a for i, a in zip(items, said, strict=True))
        for name, said in chose_a.items()
    }
    return rows(f"03 Inverse planning: accuracy on {source}", 0.5, accuracies)


def minds_as_code(study: Study) -> pd.DataFrame:
    own, speaker = study.settings, LocalSpeaker(study.large.model)
    episodes = draw_episodes(own.model_episodes, own.seed)
    writer = PythonWriter(speaker, max_tokens=own.program_tokens, reasons=own.paper_format)
    drafts = writer.drafts([e.evidence for e in episodes], own.written_programs, own.seed)
    ran = [draft.last == "runs" for pool in drafts for draft in pool]
    writing = f"writing ROTE's programs ({sum(ran)} of {len(ran)} ran)"
    methods: dict[str, Method] = {
        "asked directly": partial(NaiveModel, speaker=speaker),
        writing: rote_on(episodes, pools_of(drafts), seed=own.seed),
        f"repeat last{NO_MODEL}": RepeatLast,
        f"ROTE by search{NO_MODEL}": rote(seed=own.seed),
    }
    trials = pd.concat(protocols.evaluate(m, episodes, label=n) for n, m in methods.items())
    accuracies = {name: tables.accuracy(trials, name) for name in methods}
    return rows("05 Minds as code: accuracy on the next ten steps", 1 / 6, accuracies)
