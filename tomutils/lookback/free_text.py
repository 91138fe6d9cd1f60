"""How a model does on stories in free text."""

import os
import random
import re
from collections.abc import Iterable, Sequence

import pandas as pd

from tomutils import engine
from tomutils.engine import LanguageModel, Prompt
from tomutils.errors import TomutilsError
from tomutils.lookback.study import Study
from tomutils.lookback.text_stories import TextStory
from tomutils.report import plots
from tomutils.report.findings import Finding
from tomutils.report.stats import means, share

_IDEOGRAPH = r"[\u3040-\u30ff\u3400-\u9fff]"  # these scripts have no spaces between words
_WORD = re.compile(rf"(?:(?<!\w)-)?\d+(?:[.,]\d+)*|{_IDEOGRAPH}|(?:(?!{_IDEOGRAPH})[^\W\d_])+")
_ABBREVIATION = r"\b(?:Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr)\."
_SENTENCE_END = r"""[.!?]["'”’)*]*(?=\s|$)|[。\uff01\uff1f]|(?<![:\s])[^\S\n]*(?=\n)|$"""


def first_sentence(reply: str, answer: str) -> str:
    """The first sentence of `reply`.

    A full stop within a number, a title or the `answer` does not end it, nor does a line break
    after a colon.
    """
    unbroken = rf"(?i:{re.escape(answer.rstrip('.!?'))})|{_ABBREVIATION}"
    match = re.match(rf"(?s)\W*(?:{unbroken}|.)*?(?:{_SENTENCE_END})", reply.strip())
    return match[0].strip() if match else ""


def words(text: str) -> str:
    """The text's words and numbers in lower case, each between spaces."""
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.casefold().replace("−", "-"))
    return " ".join(["", *(_WORD.findall(text) or text.split()), ""])


def gives_answer(reply: str, answer: str, question: str, answers: Iterable[str]) -> bool:
    """Whether `reply` holds `answer` as whole words, and no rival answer.

    The rivals are the other `answers` that are not in the question. Give `answers` as their
    `words`.
    """
    said = words(re.sub(r"(?i)\ba(?= \w)", "", reply) if words(answer) == " a " else reply)
    right, asked = words(answer), words(question)
    rest = said.replace(right, " ")
    others = (other for other in answers if other not in (right, " a ") and other not in asked)
    return right in said and not any(
        other in (said if right in other else rest) for other in others
    )


REPLY_TOKENS = 32
ALL = "all"  # the type of the row for every story


def ask_stories(
    model: LanguageModel | str | os.PathLike, stories: Sequence[TextStory]
) -> pd.DataFrame:
    """The model's answers, one row a story. With choices, it says the one it finds likeliest.

    Otherwise it writes a sentence, which must hold the answer, and no other story's answer.
    A model that has a chat template is asked in it. `empty` marks a reply with no text.
    """
    if not all(isinstance(story, TextStory) for story in stories) or not stories:
        raise TomutilsError("Give a list of TextStory, as read_stories gives for free text.")
    model = model if isinstance(model, LanguageModel) else engine.load_model(model)
    prompts = {story: _prompt(model, story) for story in stories}
    with_choices, open_ended = (
        [s for s in stories if bool(s.choices) == has] for has in (True, False)
    )
    scores = engine.score(
        model, [prompts[s] for s in with_choices], [s.choices for s in with_choices]
    )
    said = {story: score.best for story, score in zip(with_choices, scores, strict=True)}
    correct = {story: said[story] == story.answer for story in with_choices}
    longest = max((len(model.tokenizer.encode(story.answer)) for story in open_ended), default=0)
    replies = engine.generate(
        model,
        [prompts[story] for story in open_ended],
        max_new_tokens=REPLY_TOKENS + longest,
        until=r"\w[^\w:]*\n",
    )
    answers = {words(story.answer) for story in open_ended}
    for story, reply in zip(open_ended, replies, strict=True):
        said[story] = first_sentence(reply, story.answer)
        correct[story] = gives_answer(said[story], story.answer, story.question, answers)
    return pd.DataFrame(
        {
            "type": story.type,
            "text": prompts[story].text,
            "format": prompts[story].format,
            "answer": story.answer,
            "said": said[story],
            "empty": not said[story],
            "correct": correct[story],
            "chance": 1 / len(story.choices) if story.choices else float("nan"),
        }
        for story in stories
    )


def _prompt(model: LanguageModel, story: TextStory) -> Prompt:
    if not model.tokenizer.chat_template:
        return engine.encode(model, story.text)
    asked, _, reply_start = story.text.rpartition("\n")
    return engine.encode_chat(model, asked, reply_start=reply_start)


def _sampled(study: Study, stories: list[TextStory], n: int) -> list[TextStory]:
    return stories if len(stories) <= n else random.Random(study.settings.seed).sample(stories, n)


def save_accuracy(study: Study) -> None:
    """Save the first subject's accuracy on the study's free-text stories."""
    subject, stories = study.first, _sampled(study, study.texts, study.settings.n_questions)
    trials = ask_stories(subject.model, stories).assign(subject=subject.label)
    study.report.uses(subject.label, subject.model, format=trials.format[0])
    table = _accuracies(trials)
    whole, n_empty = table.iloc[0], trials["empty"].sum()
    if whole.n:
        interval = f"[{whole.low:.2f}, {whole.high:.2f}]"
        value = f"accuracy on your stories: {whole.accuracy:.2f} {interval}"
        note = f"Always giving the commonest answer scores {whole.constant:.2f}."
    else:
        value, note = "no accuracy on your stories", "Give them choices, which need no reply."
    if n_empty:
        value += f"; {n_empty} of {len(trials)} replies were empty, and are left out"
    finding = Finding("measured", value, int(whole.n), subject.label, note)
    study.report.save("own_accuracy", table, finding, items=trials, summary=table)


def _accuracies(trials: pd.DataFrame) -> pd.DataFrame:
    """Accuracy over all stories, and for each type. `n` counts the replies that are not empty."""
    typed = trials[trials.type != ""].replace({"type": {ALL: f"{ALL} (yours)"}})
    both, rows = pd.concat([trials.assign(type=ALL), typed]), []
    for (subject, kind), group in both.groupby(["subject", "type"], sort=False):
        answered = group[~group["empty"]]
        baselines = answered.chance.mean(), answered.answer.value_counts(normalize=True).max()
        rows.append(
            (subject, kind, *share(answered.correct), len(group) - len(answered), *baselines)
        )
    columns = ["subject", "type", "accuracy", "low", "high", "n", "n_empty", "chance", "constant"]
    return pd.DataFrame(rows, columns=columns)


def save_map(study: Study) -> None:
    """Save a map of patching effects for the free-text stories that have a counterfactual."""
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
