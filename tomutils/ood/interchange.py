"""Interchange interventions between answered prompts. No gold answer is read here."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import torch

from tomutils import engine
from tomutils.engine.deferred import derived
from tomutils.ood import das
from tomutils.ood.answers import Answer, Subject, residuals_at

Swap = tuple[Answer, Answer]  # base and source


@dataclass(frozen=True)
class Site:
    """Where a subspace lies: at one of TOKENS and a layer, with a number of dimensions."""

    token: str
    layer: int
    dimension: int


def unchanged(value: str) -> str:
    return value


@dataclass(frozen=True, eq=False)
class Alignment:
    """The hypothesis that a subspace at a site holds the task's variable.

    `relabel` maps the value answered for the source to the value that the hypothesis expects.
    """

    subject: Subject
    site: Site
    basis: torch.Tensor  # Q, shaped (dimension, d_model)
    relabel: Callable[[str], str] = unchanged
    seconds: float = 0.0  # of training

    @cached_property
    def _subspace(self) -> engine.Subspace:
        return engine.Subspace(self.basis)

    def with_basis(self, recipe: object, basis: Callable[[], torch.Tensor]) -> "Alignment":
        """Copy this alignment with another subspace of the same shape, such as a random control.

        `recipe` identifies that subspace in stored keys.
        """
        return replace(self, basis=derived(self.basis, self.basis.shape, recipe, basis, False))

    def residuals(self, answers: Sequence[Answer]) -> torch.Tensor:
        return torch.from_numpy(residuals_at(answers, self.site.token, self.site.layer))

    def inside(self, answers: Sequence[Answer]) -> np.ndarray:
        """Each answer's coordinates in the subspace, Qh."""
        return (self.residuals(answers) @ self.basis.T).numpy()

    def outside(self, answers: Sequence[Answer]) -> np.ndarray:
        """Each answer's residual with the subspace removed, h − QᵀQh."""
        whole = self.residuals(answers)
        return (whole - whole @ self.basis.T @ self.basis).numpy()

    def label(self, base: Answer, source: Answer) -> str:
        """The output y_cf that a swap should give, from the model's own answer to the source."""
        return self.subject.task.output(base.item, self.relabel(source.value))

    def run(self, base: Answer, source: Answer) -> engine.Run:
        """The base's prompt, patched in the subspace with the source's residual."""
        token, layer = self.site.token, self.site.layer
        shape, compute = (
            (1, 1, self.basis.shape[1]),
            lambda: source.residual(token, layer)[None, None],
        )
        values = derived(source.trace.residuals, shape, [token, layer], compute)
        patch = engine.Patch(layer, base.positions[token], values, subspace=self._subspace)
        return engine.Run(base.prompt, [patch])

    def replies(self, swaps: Sequence[Swap]) -> list[str]:
        """The model's reply y_inv after each swap."""
        task, model = self.subject.task, self.subject.model
        runs = [self.run(*swap) for swap in swaps]
        with engine.holding(model, [base.prompt for base, _ in swaps]):
            return engine.generate(
                model, runs, max_new_tokens=task.max_new_tokens, until=task.until
            )

    def hits(self, swaps: Sequence[Swap]) -> np.ndarray:
        """For each swap, whether the base then gives the value that the hypothesis expects."""
        return self.subject.lesson.hits(self, swaps)

    def token_logp(self, swaps: Sequence[Swap]) -> np.ndarray:
        """For each swap, the mean log-probability of y_cf's tokens, with teacher forcing."""
        model, labels = self.subject.model, [[self.label(*swap)] for swap in swaps]
        runs, length = [self.run(*swap) for swap in swaps], cache(partial(das.n_tokens, model))
        with engine.holding(model, [base.prompt for base, _ in swaps]):
            scores = engine.score(model, runs, labels, label="Simulating")
        return np.array(
            [
                scored.logp[label] / length(run.prompt, label)
                for scored, run, (label,) in zip(scores, runs, labels, strict=True)
            ]
        )


def align(
    subject: Subject,
    site: Site,
    verified: Sequence[Answer],
    *,
    steps: int,
    rate: float,
    seed: int,
    relabel: Callable[[str], str] = unchanged,
    shipped: bool = False,
) -> Alignment:
    """An alignment whose Q is trained on random pairs of `verified` prompts."""
    rng, pairs = random.Random(f"pairs {seed}"), []
    for _ in range(steps * das.BATCH):
        base, source = rng.sample(verified, 2)
        tokens = [(answer.prompt, answer.positions[site.token]) for answer in (base, source)]
        label = subject.task.output(base.item, relabel(source.value))
        pairs.append(das.Pair(tokens[0], tokens[1], label))
    rotation = das.train(
        subject.model,
        pairs,
        site.layer,
        site.dimension,
        rate=rate,
        seed=seed,
        shipped=shipped,
        lesson=subject.lesson,
    )
    return Alignment(subject, site, rotation.basis, relabel, rotation.seconds)


def spread(answers: Sequence[Answer], k: int) -> list[Answer]:
    """`k` answers that take the variable's values in turn, so that no value is favoured."""
    groups: dict[str, list[Answer]] = {}
    for answer in answers:
        groups.setdefault(answer.value, []).append(answer)
    turns = [(turn, answer) for group in groups.values() for turn, answer in enumerate(group)]
    return [answer for _, answer in sorted(turns, key=lambda entry: entry[0])[:k]]


def changing_swaps(
    bases: Sequence[Answer],
    sources: Sequence[Answer],
    n: int,
    relabel: Callable[[str], str] = unchanged,
) -> list[Swap]:
    """Up to `n` swaps that should change the answer. The others would inflate IIA."""
    swaps = [
        (base, source)
        for base in bases
        for source in sources
        if base.value != relabel(source.value)
    ]
    return random.Random(0).sample(swaps, min(n, len(swaps)))
