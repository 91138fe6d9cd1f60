"""Choose a subject for each task, and keep the cases that a notebook has worked on."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import pandas as pd
from matplotlib.figure import Figure

from tomutils.engine import LanguageModel
from tomutils.engine.edits import source_key
from tomutils.errors import TomutilsError
from tomutils.lessons import F, Lesson
from tomutils.models.loader import Loader
from tomutils.models.names import short
from tomutils.ood import lesson
from tomutils.ood.answers import Subject
from tomutils.ood.case import Case
from tomutils.ood.settings import Settings
from tomutils.ood.task import Task
from tomutils.ood.tasks import NAMES, load_task
from tomutils.report.exhibits import Report
from tomutils.report.findings import Finding
from tomutils.report.verdicts import Kind

HAND_PROMPTS = 200  # of each set, for a worked example


class Study:
    """The tasks and models that a notebook's settings name."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.report = settings, Report("ood", settings)
        self.loader = Loader(self.report)
        self.lesson = Lesson(lesson)
        self._in_use = {name: source_key(f) for name, f in vars(self.lesson).items()}
        self._all_cases = WeakSet[Case]()
        self._tasks: dict[str, Task] = {}
        self.tasks = {name: self.task(name) for name in settings.tasks}
        if not self.tasks:
            raise TomutilsError(f"Parameter tasks is empty. Choose from: {', '.join(NAMES)}.")
        self._models = WeakValueDictionary[str, LanguageModel]()  # for as long as a case uses one
        self._tried: dict[Task, list[Case]] = {}

    def use(self, function: F) -> F:
        """Make `function` part of the lesson. If it was edited, every case is fitted afresh."""
        self.lesson.use(function)
        if (key := source_key(function)) != self._in_use[function.__name__]:
            self._in_use[function.__name__] = key
            for case in self._all_cases:
                case.forget_fits()
        return function

    def task(self, name: str) -> Task:
        """One of the paper's tasks, whether or not the settings list it."""
        if name not in self._tasks:
            settings = self.settings
            self._tasks[name] = load_task(
                name,
                paper_format=settings.paper_format,
                folds=settings.released_folds,
                mmlu_words=settings.mmlu_words,
                ioi_example=settings.ioi_example,
                city_population=settings.city_population,
                own_shifts=settings.own_shifts,
            )
        return self._tasks[name]

    @property
    def cases(self) -> list[Case]:
        return [self.case(task) for task in self.tasks.values()]

    @property
    def fitted(self) -> list[Case]:
        """The cases whose subject can do the task."""
        return [case for case in self.cases if not case.problem]

    def case(self, task: Task) -> Case:
        """The case of the first subject to beat chance on `task`: model, fallback, tuned model."""
        return self.tried(task)[-1]

    def tried(self, task: Task) -> list[Case]:
        """The cases tried for `task`, in order. The last is the one that is used."""
        if task not in self._tried:
            settings, tried = self.settings, list[Case]()
            for name, most_prompts in (
                (settings.model, None),
                (settings.fallback_model, settings.fallback_prompts),
            ):
                if name and all(case.problem for case in tried):
                    tried.append(self.pretrained(task, name, most_prompts))
            if (
                settings.tuned_base
                and (task.lessons or not tried)
                and all(case.problem for case in tried)
            ):
                tried.append(self._tuned(task, settings.tuned_base))
            if not tried:
                raise TomutilsError("There is no subject. Name a model or a tuned_base.")
            self._tried[task] = tried
        return self._tried[task]

    def pretrained(self, task: Task, name: str, most_prompts: int | None = None) -> Case:
        """A new case of the model called `name` on `task`."""
        model = self._model(name)
        return self._case(task, model, short(model.name), most_prompts)

    def by_hand(self, case: Case) -> Case:
        """A case for cells that really run a model: `case`, or a small model's if it is stored."""
        if not (self.report.replay and self.settings.tuned_base):
            return case
        small = self.pretrained(case.subject.task, self.settings.tuned_base).subject
        one_site = replace(small, layers=(2 * small.model.n_layers // 3,))
        one_dimension = self.settings.model_copy(update={"dimensions": [64]})
        return self._tracked(Case(one_site, one_dimension, HAND_PROMPTS))

    def exhibit(
        self,
        slug: str,
        table: pd.DataFrame,
        value: str | Callable[[], str],
        n: int,
        *,
        cases: Sequence[Case] = (),
        trials: pd.DataFrame | None = None,
        figure: Figure | None = None,
        summary: pd.DataFrame | None = None,
        **given: Any,
    ) -> None:
        """`report.exhibit`, which names the subjects of `cases`: by default, the study's.

        If `n` is 0 the exhibit is untestable, and a function given as `value` is not called.
        """
        cases = cases or self.cases
        shown: dict[str, Any] = {"figure": figure, "summary": summary}
        if n:
            kind: Kind = "tuned stand-in" if any(case.is_tuned for case in cases) else "pretrained"
            given |= {"value": value() if callable(value) else value, "n": int(n), "kind": kind}
            self.report.exhibit(slug, trials, table=table, model=subjects(cases), **given, **shown)
        else:
            why, remedy = "too few right and wrong answers", "Use a larger size, or another model."
            finding = Finding("untestable", why, 0, subjects(cases), remedy)
            self.report.save(slug, table, finding, items=trials, **shown)

    def _tracked(self, case: Case) -> Case:
        self._all_cases.add(case)
        return case

    def _tuned(self, task: Task, base: str) -> Case:
        """A case of `base`, tuned on in-distribution lessons that share no entity with a split."""
        settings = self.settings
        if not task.lessons:
            return self.pretrained(task, base)
        model = self._model(base)
        lessons = ((item.encode(model).text, reply) for item, reply in cycle(task.lessons))
        batches = [list(islice(lessons, task.lessons_per_step)) for _ in range(settings.tune_steps)]
        label = f"{short(model.name)} tuned on {task.name} (stand-in)"
        del model  # tuning loads its own copy
        adapter = self.loader.tune(base, batches, decay=True)
        return self._case(task, self.loader.load(base, label, adapter=adapter), label, None)

    def _model(self, name: str) -> LanguageModel:
        model = self._models[name] = self._models.get(name) or self.loader.unrecorded(name)
        return model

    def _case(self, task: Task, model: LanguageModel, label: str, most_prompts: int | None) -> Case:
        # The last layer is left out: a swap there edits the output, not a variable behind it.
        top, step = model.n_layers - 1, self.settings.layer_step
        layers = self.settings.layers or range(model.n_layers // 4 + 1, top, step)
        subject = Subject(
            task, model, label, tuple(layer for layer in layers if layer < top), self.lesson
        )
        if not subject.layers:
            raise TomutilsError(f"{label} has no layer to search. Set layers, from 0 to {top - 1}.")
        self.report.uses(label, model)
        return self._tracked(Case(subject, self.settings, most_prompts))


def subjects(cases: Sequence[Case]) -> str:
    """A text that lists each subject with its tasks, and any stand-in for the authors' prompts."""
    tasks: dict[str, list[str]] = {}
    for case in cases:
        task = case.subject.task
        name = f"{task.name}, with {task.source}" if "stand-in" in task.source else task.name
        tasks.setdefault(case.subject.label, []).append(name)
    return "; ".join(f"{label} [{'; '.join(names)}]" for label, names in tasks.items())
