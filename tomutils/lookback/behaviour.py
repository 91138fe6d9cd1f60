"""How often each subject answers CausalToM questions correctly."""

from collections.abc import Sequence

import pandas as pd

from tomutils.engine import Scores, score
from tomutils.lookback.spans import Askable
from tomutils.lookback.stories import UNKNOWN
from tomutils.lookback.subjects import Subject
from tomutils.lookback.tasks import CausalToM
from tomutils.lookback.verdicts import note_on
from tomutils.report.findings import Finding
from tomutils.report.stats import Estimate, proportions
from tomutils.report.verdicts import Evidence, judged
from tomutils.storage.files import DATA

CONDITIONS = {"no visibility": ["plain"], "visibility": ["blind", "one-way"]}
TRACKS_CONTAINERS = "tracks containers, not beliefs"


def ask_questions(
    subject: Subject, n: int, seed: int, task: CausalToM | None = None
) -> pd.DataFrame:
    """The subject's answers, one row a question: `n` without visibility sentences and `n` with."""
    task, rows = task or CausalToM(), []
    for condition, visibilities in CONDITIONS.items():
        questions = task.questions(n, visibilities, f"{condition} {seed}")
        question_scores = score_questions(subject, questions)
        rows += [
            {
                "subject": subject.label,
                "condition": condition,
                "answers": "unknown" if question.answer == UNKNOWN else "a drink",
                "text": question.text,
                "answer": question.answer,
                "said": task.said(scores),
                "correct": task.said(scores) == question.answer,
                "option_mass": scores.mass,
            }
            for question, scores in zip(questions, question_scores, strict=True)
        ]
    return pd.DataFrame(rows)


def score_questions(subject: Subject, questions: Sequence[Askable]) -> list[Scores]:
    prompts = [subject.encode(question).prompt for question in questions]
    return score(subject.model, prompts, [q.options for q in questions], label="Asking")


def ask_unknowns(subject: Subject, n: int, seed: int) -> pd.DataFrame:
    """For those of `ask_questions`' first `n` whose answer is "unknown", what the subject said.

    The columns tell whether it `says_unknown`, and whether it `names_contents` of the container.
    """
    task, (condition, visibilities) = CausalToM(), next(iter(CONDITIONS.items()))
    drawn = task.questions(n, visibilities, f"{condition} {seed}")
    questions = [question for question in drawn if question.answer == UNKNOWN]
    said = pd.Series(map(task.said, score_questions(subject, questions)), dtype=object)
    contents = [q.story.states[q.story.containers.index(q.container)] for q in questions]
    return pd.DataFrame({"says_unknown": said == UNKNOWN, "names_contents": said == contents})


def accuracy_table(trials: pd.DataFrame) -> pd.DataFrame:
    """Accuracy overall and by kind of right answer, with the options' mean total probability."""
    by = ["subject", "condition", "answers"]
    both = pd.concat([trials.assign(answers="all"), trials])
    table = proportions(both, "correct", by, "accuracy")
    return table.join(both.groupby(by).option_mass.mean(), on=by).sort_values(by, ignore_index=True)


def behaviour_finding(
    table: pd.DataFrame, subjects: list[Subject], on_users_stories: bool = False
) -> Finding:
    """The finding on accuracy: just "measured", unless the first subject is a model of the paper.

    For such a model, the claim is that both accuracies exceed a constant answer's. Results
    `on_users_stories` are never compared.
    """
    overall = table[table.answers == "all"].set_index(["subject", "condition"])

    def text(subject: Subject) -> str:
        rows = overall.loc[subject.label].iterrows()
        scores = ", ".join(
            f"{c} {result.accuracy:.2f} [{result.low:.2f}, {result.high:.2f}]" for c, result in rows
        )
        return "; ".join(filter(None, [scores, subject.remark]))

    texts, lead = {subject.label: text(subject) for subject in subjects}, subjects[0]
    published = pd.read_csv(DATA / "lookback_accuracy.csv", index_col="model")
    lead_rows = overall.loc[lead.label]
    value = f"accuracy{' on your stories' * on_users_stories}: {texts[lead.label]}"
    row = value, int(lead_rows.n.sum()), lead.label, note_on(texts, lead.label)
    if on_users_stories or lead.is_tuned or lead.model.name not in published.index:
        return Finding("measured", *row)
    unknown = table[(table.subject == lead.label) & (table.answers == UNKNOWN)]
    n_unknown = unknown.set_index("condition").n
    effects = {
        str(name): Estimate(own.accuracy, own.low, own.high, own.n).minus(
            n_unknown.get(name, 0) / own.n
        )
        for name, own in lead_rows.iterrows()
    }
    return judged("lookback.behaviour", Evidence(effects), *row)
