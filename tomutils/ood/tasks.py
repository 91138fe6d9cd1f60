"""The paper's five tasks."""

from collections.abc import Callable

from tomutils.errors import MissingDownloadError, unknown
from tomutils.ood import ioi, mmlu, pricetag, ravel, refusal
from tomutils.ood.task import Task
from tomutils.report.display import say

NAMES = ("PriceTag", "IOI", "RAVEL", "MMLU", "Refusal")


def load_task(
    name: str,
    *,
    paper_format: bool = False,
    folds: int = 1,
    mmlu_words: int = 10_000,
    ioi_example: bool = False,
    city_population: int = 0,
    own_shifts: bool = False,
) -> Task:
    """A task on the first `folds` released files, or on generated prompts if they are missing.

    The paper puts IOI and RAVEL in a chat turn and MMLU in raw text. Small models need the
    reverse: they ignore IOI's instruction, and end their turn after a shifted raw question.
    """
    makers: dict[str, Callable[[int], Task]] = {
        "PriceTag": lambda n: pricetag.task(folds=n),
        "IOI": lambda n: ioi.task(chat=paper_format, folds=n, example=ioi_example),
        "RAVEL": lambda n: ravel.task(
            chat=paper_format, folds=n, population=city_population, own_shifts=own_shifts
        ),
        "MMLU": lambda n: mmlu.task(chat=not paper_format, folds=n, max_words=mmlu_words),
        "Refusal": lambda n: refusal.task(download=n > 0),
    }
    if name not in makers:
        raise unknown("task", name, makers)
    try:
        return makers[name](folds)
    except MissingDownloadError as error:
        say(f"{name} runs on generated prompts, a stand-in. {error}")
        return makers[name](0)
