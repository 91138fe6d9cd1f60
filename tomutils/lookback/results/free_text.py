"""How a model does on stories in free text."""

import os
import random
import re
from collections.abc import Sequence

import pandas as pd

from tomutils import engine
from tomutils.engine import LanguageModel
from tomutils.errors import TomutilsError
from tomutils.lookback.data.text_stories import TextStory
from tomutils.lookback.study import Study
from tomutils.report import plots
from tomutils.report.exhibits import Finding
from tomutils.report.stats import means, proportions

__all__ = ["ask_stories", "save_accuracy", "save_map"]

REPLY_TOKENS = 24


def ask_stories(
    model: LanguageModel | str | os.PathLike, stories: Sequence[TextStory]
) -> pd.DataFrame:
    """A row for each story. With choices, the model says the one that it finds likeliest.

    Otherwise it writes a sentence, which must hold the answer, and no other story's answer.
    """
    if not all(isinstance(story, TextStory) for story in stories) or not stories:
        raise TomutilsError("Give a list of TextStory, as read_stories gives for free text.")
    model = model if isinstance(model, LanguageModel) else engine.load_model(model)
    chosen, written = ([s for s in stories if bool(s.choices) == has] for has in (True, False))
    scores = engine.score(model, [s.text for s in chosen], [s.choices for s in chosen])
    said = {story: own.best for story, own in zip(chosen, scores, strict=True)}
    longest = max((len(model.tokenizer.encode(story.answer)) for story in written), default=0)
    replies = engine.generate(
        model, [s.text for s in written], max_new_tokens=REPLY_TOKENS + longest, until=r"\w\W*[.\n]"
    )
    said |= {story: reply.strip() for story, reply in zip(written, replies, strict=True)}
    answers = {_words(story.answer) for story in written}
    return pd.DataFrame(
        {
            "type": story.type,
            "text": story.text,
            "answer": story.answer,
            "said": said[story],
            "correct": _is_right(story, said[story], answers),
            "chance": 1 / len(story.choices) if story.choices else float("nan"),
        }
        for story in stories
    )


def _words(text: str) -> str:
    return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])


def _is_right(story: TextStory, said: str, answers: set[str]) -> bool:
    if story.choices:
        return said == story.answer
    reply, right, asked = map(_words, (said, story.answer, story.question))
    rest = reply.replace(right, " ")
    return right in reply and not any(other in rest and other not in asked for other in answers)


def _sampled(study: Study, stories: list[TextStory], n: int) -> list[TextStory]:
    return stories if len(stories) <= n else random.Random(study.settings.seed).sample(stories, n)


def save_accuracy(study: Study) -> None:
    """For the study's free-text stories, and its first subject."""
    subject, stories = study.first, _sampled(study, study.texts, study.settings.n_questions)
    trials = ask_stories(subject.model, stories).assign(subject=subject.label)
    both = pd.concat([trials.assign(type="all"), trials[trials.type != ""]])
    table = proportions(both, "correct", ["subject", "type"], "accuracy")
    groups = both.groupby("type")
    table["chance"] = table.type.map(groups.chance.mean())
    table["constant"] = table.type.map(groups.answer.agg(lambda a: a.value_counts().max() / len(a)))
    whole = table.iloc[0]
    value = f"accuracy on your stories: {whole.accuracy:.2f} [{whole.low:.2f}, {whole.high:.2f}]"
    note = f"Always giving the commonest answer scores {whole.constant:.2f}."
    finding = Finding("measured", value, len(trials), subject.label, note)
    study.report.save("own_accuracy", table, finding, items=trials, summary=table)


def save_map(study: Study) -> None:
    """For those of its free-text stories that have a counterfactual."""
    subject, stories = study.first, [story for story in study.texts if story.counterfactual_answer]
    pairs = [story.pair for story in _sampled(study, stories, study.settings.n_pairs)]
    trials = engine.map_pairs(subject.model, pairs, layers=study.layers(subject, costly=True))
    solved, title = trials[trials.solved], f"Patching your stories: {subject.label}"
    table = means(solved, "effect", ["tokens", "layer"], "effect")
    value = f"{solved.pair.nunique()} of {len(pairs)} of your pairs are solved"
    finding = Finding("measured", value, solved.pair.nunique(), subject.label)
    texts = trials.pair.map(lambda number: pairs[number].prompt).where(~trials.pair.duplicated())
    items = trials.assign(original_text=texts)
    study.report.save("own_map", table, finding, items=items, figure=plots.effect_map(table, title))
