"""Simulation with other subspaces: at other sites, look-alikes, and a wrong causal model."""

from bisect import bisect_right
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch

from tomutils.engine.edits import edit_key
from tomutils.engine.measuring import measured
from tomutils.engine.stored import replay_of
from tomutils.ood import tables
from tomutils.ood.answers import Answer
from tomutils.ood.case import VALIDATION, Case
from tomutils.ood.interchange import Alignment
from tomutils.ood.labels import SIMULATION
from tomutils.ood.lesson import logistic
from tomutils.ood.metrics import resampled_auc
from tomutils.ood.predictors import STRENGTHS, quietly
from tomutils.ood.task import ID
from tomutils.report.stats import interval


def simulation_auc(case: Case, alignment: Alignment, settings: Sequence[str]) -> dict[str, object]:
    """Simulation's mean AUC over `settings` with `alignment`, on `control_folds` folds."""
    if not settings:
        return {"n": 0, "problem": "untestable: too few errors"}
    predictors = [case.predictor(0, alignment)] * case.settings.control_folds
    test_sets = [
        case.score(case.sample(setting), predictors, (SIMULATION,)) for setting in settings
    ]
    draws = pd.concat([resampled_auc(scored, [SIMULATION]) for scored in test_sets], axis=1)
    auc, low, high = interval(draws.mean(axis=1))
    return {"auc": auc, "low": low, "high": high, "n": sum(map(len, test_sets))}


def iia_columns(iia: dict[str, float]) -> dict[str, float]:
    """An IIA with its `low`, `high` and `n` prefixed by "iia_", to sit beside an AUC's."""
    return {name if name == "iia" else f"iia_{name}": value for name, value in iia.items()}


def random_subspace(case: Case) -> Alignment:
    """The first fold's alignment, with a random subspace of the same dimension."""
    learnt, seed = case.alignments[0], case.settings.seed

    def basis() -> torch.Tensor:
        noise = torch.randn(learnt.basis.shape, generator=torch.Generator().manual_seed(seed))
        return torch.linalg.qr(noise.T).Q.T

    return learnt.with_basis(["random", seed], basis)


def decodable_subspace(case: Case) -> Alignment:
    """An alignment on the directions outside Q that best decode the variable.

    Random directions fill it up to the dimension of Q.
    """
    learnt, verified = case.alignments[0], case.predictors[0].train.verified
    filling, k = random_subspace(case).basis, len(learnt.basis)

    @quietly()
    def basis() -> torch.Tensor:
        decoder = logistic(learnt.outside(verified), [a.value for a in verified], STRENGTHS[0])
        directions = torch.linalg.svd(torch.tensor(decoder.coef_).float(), full_matrices=False).Vh
        candidates = torch.cat([directions, filling])[:k]
        return torch.linalg.qr(torch.cat([learnt.basis, candidates]).T).Q.T[k:]

    return learnt.with_basis(["decodable", filling, _decoder_recipe(verified)], basis)


def _decoder_recipe(answers: Sequence[Answer]) -> list:
    terms = [(answer.terms, answer.value) for answer in answers]
    return [STRENGTHS[0], terms, *edit_key("decoder", logistic)]


def next_value(values: Sequence[str]) -> Callable[[str], str]:
    """A function from a value to the alphabetically next of `values`, going round at the end."""
    ordered = sorted(set(values))
    return lambda value: ordered[bisect_right(ordered, value) % len(ordered)]


def wrong_model(case: Case) -> Alignment:
    """An alignment that is trained and scored as if each swap should give the next value."""
    relabel = next_value([answer.value for answer in case.predictors[0].train.verified])
    return case.align(case.site, 0, relabel=relabel)


def decodability(case: Case, alignment: Alignment) -> float:
    """How often a linear classifier on the subspace names the value of a verified prompt."""
    train, test = case.predictors[0].train.verified, case.sample(VALIDATION).verified
    model, site = case.subject.model, [alignment.basis, vars(alignment.site)]

    @quietly()
    def decode(answers: list[Answer]) -> list[str]:
        decoder = logistic(alignment.inside(train), [a.value for a in train], STRENGTHS[0])
        return decoder.predict(alignment.inside(answers)).tolist()

    decoded = measured(
        replay_of(model),
        "decoded",
        test,
        decode,
        common=[model, site, _decoder_recipe(train)],
        own=lambda answer: answer.terms,
        check="retrained",
    )
    return float(np.mean([value == a.value for value, a in zip(decoded, test, strict=True)]))


def table(cases: Sequence[Case], subspaces: dict[str, Callable[[Case], Alignment]]) -> pd.DataFrame:
    """For each subspace: how well the value is decoded from it, its IIA, and simulation's AUC."""
    rows = []
    for case in cases:
        if case.problem:
            rows.append(tables.named(case, ID) | {"n": 0, "problem": case.problem})
            continue
        with case.holding():
            for name, make in subspaces.items():
                alignment = make(case)
                iia = iia_columns(case.iia(alignment))
                measures = {"subspace": name, "decodability": decodability(case, alignment), **iia}
                for shifted, label in ((False, ID), (True, "mean over shifts")):
                    settings = [setting for _, setting in tables.scorable([case], shifted=shifted)]
                    auc = simulation_auc(case, alignment, settings)
                    rows.append(tables.named(case, label) | measures | auc)
    columns = "task subject subspace decodability iia iia_low iia_high iia_n setting auc low high n"
    return pd.DataFrame(rows, columns=[*columns.split(), "problem"])


def summary(found: pd.DataFrame) -> pd.DataFrame:
    """The controls' `table` for reading, with a row for each task and subspace."""
    rows = []
    for (task, name), results in found.groupby(["task", "subspace"], sort=False):
        first = results.iloc[0]
        row = {"task": task, "subspace": name, "decoded": f"{first.decodability:.2f}"}
        aucs = {f"AUC, {r.setting}": tables.with_interval(r) for _, r in results.iterrows()}
        rows.append(row | {"used (IIA)": f"{first.iia:.2f}"} | aucs)
    return pd.DataFrame(rows) if rows else found[["task", "subject", "problem"]]


def sites(cases: Sequence[Case]) -> pd.DataFrame:
    """For each site of the search, its IIA, and its AUC on the first setting that has errors."""
    rows = []
    for case in cases:
        if not (test_sets := tables.scorable([case])):
            rows.append(tables.named(case, ID) | {"n": 0, "problem": case.why_unscored(ID)})
            continue
        setting = test_sets[0][1]
        with case.holding():
            for site, (alignment, iia) in case.tries.items():
                auc = simulation_auc(case, alignment, [setting])
                rows.append(tables.named(case, setting) | vars(site) | iia_columns(iia) | auc)
    columns = "task setting subject token layer dimension iia iia_low iia_high iia_n auc low high n"
    return pd.DataFrame(rows, columns=[*columns.split(), "problem"])
