"""Paired differences between two runs' items."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from tomutils.errors import TomutilsError
from tomutils.models.names import ROLES, short
from tomutils.report import stats
from tomutils.report.findings import Keys, claims
from tomutils.report.saved import Saved

OUTCOMES = ("hit", "correct", "accuracy", "regret", "tom_regret", "effect")
TEXTS = ("original_text", "counterfactual_text", "text", "prompt")
# The settings that leave the items as they are.
_NOT_DRAWING = {*ROLES, "other_models", "base_url", "device", "dtype", "use_cache", "live", "size"}


def as_first(label: object, run: Saved, first: Saved, known: set) -> object:
    """What the `first` run calls a thing that this one names after its own `model`."""
    own, theirs = (saved.record.get("settings", {}).get("model") for saved in (run, first))
    if not (own and theirs and isinstance(label, str)):
        return label
    named = re.sub(rf"(?<![\w.-]){re.escape(short(own))}(?![\w.-])", lambda _: short(theirs), label)
    return named if named in known else label


def keys_of(record: dict) -> Keys | None:
    """Those that an exhibit was saved with, or else those of its row in the paper's claims."""
    if "keys" in record:
        return Keys(**record["keys"])
    paper, _, slug = record["scorecard"]["id"].partition(".")
    stated = claims(paper).reindex(index=[slug], columns=list(Keys._fields)).loc[slug]
    groups, item = (names.split() if isinstance(names, str) else [] for names in stated)
    return Keys(groups, item) if item else None


def differences(run: Saved, first: Saved) -> Iterator[dict[str, Any]]:
    """`run` minus `first`, for each group and outcome, over the items that both have."""
    declared = keys_of(run.record) or keys_of(first.record)
    if not declared or not all(s.stem.with_suffix(".items.csv").exists() for s in (run, first)):
        return
    ours, theirs = _items(run, declared), _items(first, declared)
    shared = set(ours) & set(theirs)
    groups, outcomes, texts, numbers = (
        [name for name in names if name in shared]
        for names in (declared.groups, OUTCOMES, TEXTS, declared.item)
    )
    # A number names an item only within one draw.
    is_numbered_alike = _same_draw(run, first) or all(map(_is_published, (ours, theirs)))
    if not (keys := texts or numbers * is_numbered_alike):
        return
    others = _grouped(theirs, groups)
    known = {label for group in others for label in group}
    for group, own in _grouped(ours, groups).items():
        twin = tuple(as_first(label, run, first, known) for label in group)
        for outcome in outcomes if twin in others else ():
            sides = [
                rows.groupby(keys, dropna=False)[outcome].mean() for rows in (own, others[twin])
            ]
            if (found := _difference(*sides)).n:
                pairs = zip(groups, group, strict=True)
                named = "; ".join(f"{name} {label}" for name, label in pairs if label != "")
                yield {"group": named, "measure": outcome, **found.named("difference")}


def _grouped(items: pd.DataFrame, groups: list[str]) -> dict[tuple, pd.DataFrame]:
    return dict(list(items.groupby(groups, sort=False, dropna=False))) if groups else {(): items}


def _items(saved: Saved, keys: Keys) -> pd.DataFrame:
    """A pair's texts stand on its first row alone."""
    items = saved.items
    if "pair" in items:
        texts = [name for name in TEXTS if name in items]
        within = [name for name in ("subject", "experiment", "pair") if name in items]
        items[texts] = items.groupby(within, dropna=False)[texts].ffill()
    labels, named = ([n for n in own if n in items] for own in (keys.groups, keys.item))
    if {*named} - {*TEXTS} and items.duplicated([*labels, *named]).any():
        alike = ", ".join([*labels, *named])
        raise TomutilsError(f"Items of {saved.stem} share their {alike}, so cannot be paired.")
    items[labels] = items[labels].astype(object).where(items[labels].notna(), "")
    return items.astype({name: float for name in OUTCOMES if name in items})


def _same_draw(*runs: Saved) -> bool:
    one, other = (saved.record.get("settings", {}) for saved in runs)
    return all(one[name] == other[name] for name in one.keys() & other.keys() - _NOT_DRAWING)


def _is_published(items: pd.DataFrame) -> bool:
    """A benchmark's questions keep their numbers. A generated one has an episode to itself."""
    return {"question", "episode"} <= set(items) and bool((items.question != items.episode).all())


def _difference(ours: pd.Series, theirs: pd.Series) -> stats.Estimate:
    """An episode's steps or questions count together."""
    unit = str(ours.index.names[0])
    if pd.concat([ours, theirs]).dropna().isin([0, 0.5, 1]).all():  # a fair guess is 0.5
        return stats.paired_difference(ours, theirs, cluster=unit)
    gaps = (ours - theirs.reindex(ours.index)).dropna()
    return stats.mean(gaps.groupby(level=unit, dropna=False).mean())
