"""The questions and the models of one run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from tomutils import engine
from tomutils.bip import baselines, benchmark, generated, lesson, planner, tables, training
from tomutils.bip.benchmark import Item, read_questions
from tomutils.bip.policies import Actor
from tomutils.bip.prompts import Wording
from tomutils.bip.settings import Settings
from tomutils.bip.steps import Policy, Step
from tomutils.bip.tables import SHORTCUT
from tomutils.errors import MissingDownloadError, unknown
from tomutils.lessons import Lesson
from tomutils.models import checkpoints, tuning
from tomutils.models.loader import Loader, Name
from tomutils.models.names import check_models, short
from tomutils.report.display import say
from tomutils.report.exhibits import Report
from tomutils.settings.base import in_use

RATIONAL = "Rational searcher (no model)"
METHODS = ("full", "LoRA", "QLoRA")
RESIDENT_BYTES, MOST_RESIDENT = 1e9, 4  # the last few small models stay loaded between uses


class Study:
    """The questions, models and report of one run of notebooks 03 to 03c."""

    def __init__(self, settings: Settings) -> None:
        check_models(settings, "the large model that is to be guided")
        self.settings, self.report = settings, Report("bip", settings)
        self.loader = Loader(self.report)
        self.lesson = Lesson(lesson)
        self.use = self.lesson.use
        self.wording = Wording(paper_format=settings.paper_format)
        self._adapters: dict[tuple[Name, int, int, bool], Path] = {}
        self._actors: dict[tuple[Name, Path | None], Actor] = {}
        self._resident: dict[tuple[Name, Path | None], engine.LanguageModel] = {}
        self.users_questions = (
            read_questions(path) if (path := in_use(settings).get("questions_file")) else []
        )
        self.missing = ""  # why generated questions take the place of MMToM-QA, if they do
        try:
            self.examples = benchmark.load()
        except MissingDownloadError as error:
            self.examples = generated.questions(600, settings.seed)
            self.missing = "" if self.users_questions else str(error)
            say(f"{error} Generated questions stand in for MMToM-QA.")
        self.items = self.users_questions or self.examples

    def sample(self, n: int) -> list[Item]:
        """`n` of the study's questions, drawn from each type in turn."""
        return benchmark.stratified(self.items, n, self.settings.seed)

    @cached_property
    def probes(self) -> list[Step]:
        """Decisions of simulated people that no model was tuned on."""
        steps = training.expert_steps("probes", self.settings.seed)
        return list(islice(steps, self.settings.probe_steps))

    def zero_shot(self, name: str) -> Actor:
        """Model `name` as a policy, without tuning."""
        return self._actor(short(name), name)

    def tuned(self, name: str, steps: int, method: str = "LoRA") -> Actor:
        """Model `name` after `steps` batches of instruction tuning."""
        if method not in METHODS:
            raise unknown("tuning method", method, METHODS)
        label = f"{short(name)} tuned" if method == "LoRA" else f"{short(name)} tuned ({method})"
        details = {"base": short(name), "steps": steps, "method": method}
        if method == "full":
            batches = self._batches(steps)
            tune = partial(checkpoints.tune_fully, name, batches, **self.loader.hardware)
            recipe = ["full", checkpoints.FULL_RATE, tuning.WARMUP_STEPS, batches]
            return self._actor(label, self.loader.derive(name, recipe, tune), None, **details)
        base: Name = name
        if method == "QLoRA":
            rounding = partial(checkpoints.rounded_to_4_bits, name, **self.loader.hardware)
            base = self.loader.derive(name, ["nf4", checkpoints.NF4_BLOCK], rounding)
        return self._actor(label, base, self._stage_one(base, steps), **details)

    def guide(self, run: int = 0, cues: bool = False) -> Actor:
        """The small guide: `tuned_base` after `tune_steps`. Each `run` has its own data and seed.

        With `cues` it is tuned on that form of the prompt, with other cues than it is tested on.
        """
        name, steps = self.settings.tuned_base, self.settings.tune_steps
        adapter = self._stage_one(name, steps, run, cues)
        label = f"{short(name)} tuned{' on cues' * cues}, run {run + 1}"
        actor = self._actor(label, name, adapter, base=short(name), steps=steps, method="LoRA")
        return actor.cued() if cues else actor

    def shuffled_guide(self) -> Actor:
        """A control: the first guide for cues, tuned with its examples' actions shuffled."""
        name, steps, seed = self.settings.tuned_base, self.settings.tune_steps, self.settings.seed
        wording = replace(self.wording, cues="taught")
        batches = training.instruction_batches(steps, wording, seed, shuffled=True)
        adapter = self.loader.tune(name, batches, seed=seed)
        label = f"{short(name)} tuned on shuffled actions"
        return self._actor(label, name, adapter, base=short(name), steps=steps).cued()

    def second_stage(
        self, label: str, name: str, steps: int, batches: list, objective: tuning.Objective
    ) -> Actor:
        """The policy `tuned(name, steps)`, trained further on `batches`."""
        adapter = self.loader.tune(
            name, batches, objective=objective, after=self._stage_one(name, steps)
        )
        return self._actor(label, name, adapter, steps=steps, further_steps=len(batches))

    def _batches(self, steps: int, run: int = 0, cues: bool = False) -> list:
        wording = replace(self.wording, cues="taught" * cues)
        return training.instruction_batches(steps, wording, self.settings.seed + run)

    def _stage_one(self, name: Name, steps: int, run: int = 0, cues: bool = False) -> Path:
        """The folder of the instruction-tuned adapter, which is tuned on first use."""
        if (key := (name, steps, run, cues)) not in self._adapters:
            settings, batches = self.settings, self._batches(steps, run, cues)
            is_main = key == (settings.tuned_base, getattr(settings, "tune_steps", None), 0, False)
            self._adapters[key] = self.loader.tune(name, batches, is_main, seed=settings.seed + run)
        return self._adapters[key]

    def _actor(
        self, label: str, name: Name, adapter: Path | None = None, **details: object
    ) -> Actor:
        def load() -> engine.LanguageModel:
            model = self._resident.pop((name, adapter), None) or self.loader.unrecorded(
                name, adapter=adapter
            )
            if model.n_weights * (4 if model.dtype_name == "float32" else 2) < RESIDENT_BYTES:
                self._resident[name, adapter] = model
                self._resident = dict(list(self._resident.items())[-MOST_RESIDENT:])
            steps = f", {details['steps']} steps" if details else ""
            self.report.uses(label + steps, model, **details)
            self._actors[name, adapter].loaded.add(model)
            return model

        actor = self._actors.setdefault((name, adapter), Actor(label, load, self.wording))
        return replace(actor, label=label)

    def compare(self, policies: Mapping[str, Policy], items: Sequence[Item]) -> pd.DataFrame:
        """A row for each policy and question, always with the wording shortcut's beside them."""
        questions = [item.question for item in items]
        parts = [trials(SHORTCUT, items, list(map(baselines.shortcut, questions)))]
        for label, policy in policies.items():
            answers = planner.answers(questions, policy, self.lesson)
            part = trials(label, items, [float(answer.choice == "a") for answer in answers])
            answer_posteriors = [
                a.posterior[item.answer] for a, item in zip(answers, items, strict=True)
            ]
            parts.append(part.assign(posterior_of_answer=answer_posteriors))
        return pd.concat(parts, ignore_index=True)

    def compare_runs(
        self,
        untuned: Mapping[str, Policy],
        tuned: Callable[[int], Mapping[str, Policy]],
        items: Sequence[Item],
    ) -> pd.DataFrame:
        """`compare`'s rows with a column `run`: 0 for `untuned`, 1 for `tuned(0)`, and so on."""
        parts = [self.compare(untuned, items).assign(run=0)]
        for run in range(self.settings.tuning_seeds):
            rows = self.compare(tuned(run), items)
            parts.append(rows[rows.policy != SHORTCUT].assign(run=run + 1))
        return pd.concat(parts, ignore_index=True)

    def ask(self, actor: Actor, items: Sequence[Item], thinking: bool = False) -> pd.DataFrame:
        """Rows like those of `compare`, for a model that is simply asked the question.

        A direct answer is averaged over both orders of the options. With `thinking`, the column
        `reply` holds the chain of thought, and one that is cut off is unreadable.
        """
        model, texts = actor.load(), [item.question.text for item in items]
        if thinking:
            thoughts = baselines.reasoned(model, texts, self.settings.thought_tokens)
            letters = [letter for _, letter in thoughts]
        else:
            letters = baselines.in_every_order(model, texts, "ab")
        label = f"{actor.label}, {'chain of thought' if thinking else 'direct answer'}"
        chose_a = [float(letter == "a") if letter else 0.5 for letter in letters]
        rows = trials(label, items, chose_a).assign(unreadable=[not letter for letter in letters])
        return rows.assign(reply=[text for text, _ in thoughts]) if thinking else rows

    def exhibit(
        self,
        slug: str,
        trials: pd.DataFrame | None = None,
        *,
        model: str,
        gains: Sequence[tuple[str, str]] = (),
        judged_on: pd.DataFrame | None = None,
        on_benchmark: bool = True,
        controls: Sequence[tuple[str, str]] = (),
        gate: str = "",
        note: str = "",
        **given: Any,
    ) -> None:
        """Report rows of `compare` with `report.exhibit`, by default as each policy's accuracy.

        The effect is the first policy's gain over the second in each of `gains`, on the rows
        `judged_on` or else on all. No pair of `controls` may show a gain, and a `gate` is a reason
        why the claim cannot be tested. The row says so if other questions stood in for MMToM-QA.
        """
        rows = next((frame for frame in (judged_on, trials) if frame is not None), pd.DataFrame())
        if "table" not in given:
            given["table"] = tables.accuracy(rows, ["policy", *["run"] * ("run" in rows)])
        if "questions" in given["table"] and "figure" not in given:
            given.setdefault("summary", tables.in_percent(given["table"]))
        if "policy" in rows:
            given.setdefault("n", rows.question.nunique())
            note = tables.caveats(rows, note)
        if on_benchmark and self.users_questions:
            model += ", on your questions"
        elif on_benchmark and self.missing:
            model, note = f"{model}, on generated questions (stand-in)", f"{note} {self.missing}"
            given["kind"] = "stand-in"
        if gains:
            evidence = tables.evidence(rows, *gains)
            given["effect"] = replace(
                evidence,
                controls=[tables.gain(rows, *contest) for contest in controls],
                kind=given.get("kind", evidence.kind),
                faults=[*evidence.faults, gate],
            )
            given.setdefault("value", tables.worded_gains(rows, *gains))
        self.report.exhibit(slug, trials, model=model, note=note.strip(), **given)


def trials(label: str, items: Sequence[Item], chose_a: Sequence[float]) -> pd.DataFrame:
    """A row per item, scored from `chose_a`, the probability of choosing option (a)."""
    rows = [
        (label, i.number, i.episode, i.type, i.split, a if i.answer == "a" else 1 - a, i.answer)
        for i, a in zip(items, chose_a, strict=True)
    ]
    columns = ["policy", "question", "episode", "type", "split", "correct", "answer"]
    choices = [{1.0: "a", 0.0: "b"}.get(a, "") for a in chose_a]
    return pd.DataFrame(rows, columns=columns).assign(choice=choices)
