"""The method, copied from the cells of 02 by `make describe`. Edit it there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn.utils import parametrize

from tomutils import engine
from tomutils.ood.answers import Answer, Features, Scorer
from tomutils.ood.das import Batch
from tomutils.ood.interchange import Alignment, Site, Swap


def causal_model(low: float, high: float, price: float, **swapped: bool) -> dict[str, object]:
    """The value of every variable. A keyword argument fixes that variable instead."""
    above = swapped.get("above", price >= low)
    below = swapped.get("below", price <= high)
    return {"above": above, "below": below, "answer": "Yes" if above and below else "No"}


def das_steps(
    model: engine.LanguageModel,
    layer: int,
    swap: torch.nn.Module,
    batches: Sequence[Batch],
    rate: float,
) -> Iterator[float]:
    """Train the Q of `swap`, and yield each step's loss: the cross-entropy of y_cf's tokens."""
    # Weight decay would shrink the signs that torch stores beside an orthogonal matrix.
    optimizer = torch.optim.AdamW(swap.parameters(), lr=rate, weight_decay=0.0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(batches))
    for batch in batches:
        with parametrize.cached():  # or pyvene builds Q three times
            h_inv = swap(batch.h_base, batch.h_source)
        runs = [
            engine.Run(prompt, [engine.Patch(layer, position, vector)])
            for (prompt, position), vector in zip(batch.bases, h_inv, strict=True)
        ]
        logp = engine.answer_logp(model, runs, [[y_cf] for y_cf in batch.labels])
        loss = -torch.cat(logp).sum() / batch.n_tokens
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        yield loss.item()


def hits(alignment: Alignment, swaps: Sequence[Swap]) -> np.ndarray:
    """For each (base, source), whether the edited base gives what the model said of the source."""
    found = []
    for (base, source), reply in zip(swaps, alignment.replies(swaps), strict=True):
        parsed = alignment.subject.task.parse(base.item, reply)
        # `relabel` changes nothing, except in a control of notebook 02a.
        found.append(parsed is not None and parsed.value == alignment.relabel(source.value))
    return np.array(found, dtype=bool)


def best_site(iias: dict[Site, float]) -> Site:
    """The site with the highest IIA, or at the last token the first that is nearly as good."""
    best = max(iias, key=lambda site: (iias[site], -site.layer))
    if best.token != "last":
        return best
    near = [site for site in iias if site.token == "last" and iias[site] >= 0.8 * iias[best]]
    return min(near, key=lambda site: site.layer)


def search(
    tokens: Sequence[str],
    layers: Sequence[int],
    dimensions: Sequence[int],
    iia_at: Callable[[Site], float],
) -> Site:
    """The best token and layer at a middle dimension, and then the best dimension there."""
    middle = dimensions[len(dimensions) // 2]
    sites = [Site(token, layer, middle) for token in tokens for layer in layers]
    place = best_site({site: iia_at(site) for site in sites})
    return max((replace(place, dimension=dimension) for dimension in dimensions), key=iia_at)


def simulation(measure: Callable, tests: Sequence[Answer], bases: Sequence[Answer]) -> np.ndarray:
    """Each test's score: the mean of `measure`, such as `hits`, over its swaps into every base."""
    swaps = [(base, test) for test in tests for base in bases]
    return measure(swaps).reshape(len(tests), -1).mean(axis=1)


def confidence(answers: Sequence[Answer], temperature: float, answer_only: bool) -> np.ndarray:
    """The geometric mean of the top token's probability, over the answer's or the first tokens."""
    logps = [answer.top_logp(temperature, answer_only) for answer in answers]
    return np.exp([logp.sum(dtype=float) / len(logp) if len(logp) else np.nan for logp in logps])


def logistic(features: np.ndarray, labels: Sequence[object], c: float) -> LogisticRegression:
    """The authors' probe, on unscaled features, with each class given equal weight."""
    probe = LogisticRegression(C=c, tol=0.01, max_iter=1000, class_weight="balanced")
    return probe.fit(features.astype(float), labels)


def correctness_probe(features: Features, train: Sequence[Answer], c: float) -> Scorer:
    """A scorer that gives a probe's probability that an answer is right."""
    probe = logistic(features(train), [answer.correct for answer in train], c)
    return lambda answers: probe.predict_proba(features(answers).astype(float))[:, 1]


def value_probe(features: Features, verified: Sequence[Answer], c: float) -> Scorer:
    """A scorer that gives how sure a classifier of the variable's value is."""
    probe = logistic(features(verified), [answer.value for answer in verified], c)
    return lambda answers: probe.predict_proba(features(answers).astype(float)).max(axis=1)
