"""Language models as policies: alone, and guided by a small model that was tuned."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import islice
from weakref import WeakSet

import numpy as np
import torch

from tomutils import engine
from tomutils.bip import lesson
from tomutils.bip.planner import log_sum
from tomutils.bip.prompts import Wording
from tomutils.bip.steps import Policy, Step
from tomutils.engine import LanguageModel
from tomutils.engine.identity import is_cacheable, model_key
from tomutils.engine.measuring import measured
from tomutils.engine.prompts import key_ids, plain_vocabulary, with_answer
from tomutils.engine.stored import replay_of
from tomutils.errors import TomutilsError
from tomutils.progress import progress
from tomutils.storage import cache

PAIRS_AT_ONCE = 96  # bounds the rows of logits that token-level guidance holds


class VocabularyError(TomutilsError):
    """The models' token ids mean different things."""


@dataclass(frozen=True, eq=False)
class Actor:
    """A model as a policy, normalised over a step's actions. `load` gives the model."""

    label: str
    load: Callable[[], LanguageModel]
    wording: Wording = field(default_factory=Wording)
    scored: dict[tuple[str, ...], list[float]] = field(default_factory=dict, repr=False)
    # The models that `load` has returned. `scored` is valid only while they are all untouched.
    loaded: WeakSet[LanguageModel] = field(default_factory=WeakSet, repr=False)

    def __call__(self, steps: Sequence[Step]) -> list[dict[str, float]]:
        step_texts = [_in_words(self.wording, step) for step in steps]
        scored = self.scored if all(model.is_untouched for model in self.loaded) else {}
        if unscored := [key for key in dict.fromkeys(step_texts) if key not in scored]:
            self.loaded.add(model := self.load())
            if not model.is_untouched:
                scored, unscored = {}, list(dict.fromkeys(step_texts))
            prompts, answers = [key[0] for key in unscored], [key[1:] for key in unscored]
            new_scores = engine.score(model, prompts, answers, label=self.label)
            for key, scores in zip(unscored, new_scores, strict=True):
                scored[key] = [scores.logp[answer] for answer in key[1:]]
        return [_normalised(s, scored[key]) for s, key in zip(steps, step_texts, strict=True)]

    def themed(self, theme: str) -> "Actor":
        """A copy of this actor whose prompts use the names of `theme`."""
        return replace(self, wording=replace(self.wording, theme=theme))

    def cued(self) -> "Actor":
        """A copy of this actor whose prompts give cues, such as milk, for the believed places."""
        return replace(self, wording=replace(self.wording, cues="tested"))


@lru_cache(maxsize=2**15)  # every policy of a comparison is asked about the same steps
def _in_words(wording: Wording, step: Step) -> tuple[str, ...]:
    """The step's prompt, and then its actions as answers."""
    return wording.prompt(step), *map(wording.answer, step.actions)


def _normalised(step: Step, scores: Sequence[float]) -> dict[str, float]:
    total = log_sum(scores)
    return {action: score - total for action, score in zip(step.actions, scores, strict=True)}


def _all_logp(policy: Policy, steps: Sequence[Step]) -> np.ndarray:
    """The log-probability of every action of every step, in one row."""
    pairs = zip(steps, policy(steps), strict=True)
    return np.array([logp[action] for step, logp in pairs for action in step.actions])


def logp_arrays(policy: Policy, steps: Sequence[Step]) -> list[np.ndarray]:
    """Each step's log-probabilities, in the order of its actions."""
    ends = np.cumsum([len(step.actions) for step in steps], dtype=int)
    return np.split(_all_logp(policy, steps), ends)[:-1]


def mixed(rule: Callable[..., np.ndarray], *parts: Policy) -> Policy:
    """The policy that `rule` makes of the parts' log-probabilities, normalised at each step."""

    def policy(steps: Sequence[Step]) -> list[dict[str, float]]:
        scores = iter(rule(*(_all_logp(part, steps) for part in parts)).tolist())
        return [_normalised(step, list(islice(scores, len(step.actions)))) for step in steps]

    return policy


def guided(
    large: Policy,
    expert: Policy,
    naive: Policy,
    floor: float = 0.0,
    rule: Callable[..., np.ndarray] = lesson.weak_to_strong,
) -> Policy:
    """The policy of Equation 7: large × expert / naive, normalised over actions.

    Vocabularies may differ. `floor` is added to both sides of the ratio, which then lies within a
    factor of 1 + 1 / floor.
    """
    if not 0 <= floor <= 1:
        raise TomutilsError(f"floor is a probability, from 0 to 1. It is {floor!r}.")

    def checked_rule(strong: np.ndarray, tuned: np.ndarray, untuned: np.ndarray) -> np.ndarray:
        if len(tuned) and np.array_equal(tuned, untuned):
            _warn_of_no_correction()
        least = np.log(floor) if floor else -np.inf
        return rule(strong, np.logaddexp(tuned, least), np.logaddexp(untuned, least))

    return mixed(checked_rule, large, expert, naive)


def guided_by_token(large: Actor, expert: Actor, naive: Actor) -> Policy:
    """The policy of Equation 7 as in the authors' code: normalised over every token's logits."""

    def policy(steps: Sequence[Step]) -> list[dict[str, float]]:
        wording = large.wording
        pairs = [(wording.prompt(s), wording.answer(action)) for s in steps for action in s.taken]
        logps = iter(token_guided_logp(large.load(), expert.load(), naive.load(), pairs))
        return [{action: next(logps) for action in step.taken} for step in steps]

    return policy


@torch.no_grad()
def token_guided_logp(
    large: LanguageModel,
    expert: LanguageModel,
    naive: LanguageModel,
    pairs: Sequence[tuple[str, str]],
) -> list[float]:
    """The log-probability of each (prompt, answer) under softmax(large + expert − naive)."""
    models = large, expert, naive
    width = _shared_width(models)
    distinct = sorted(set(pairs))  # so that similar prompts run together
    measure = partial(_token_guided, models, width)
    logps = measured(replay_of(*models), "token guidance", distinct, measure, common=models)
    return list(map(dict(zip(distinct, logps, strict=True)).__getitem__, pairs))


def _token_guided(
    models: Sequence[LanguageModel], width: int, distinct: list[tuple[str, str]]
) -> list[float]:
    _, expert, naive = models
    keys = _cache_keys(models, width, distinct)
    done = cache.read(keys) if keys else {}
    # Whether each pair's correction is nonzero. If that was not stored, the weights are compared.
    flag_keys = [cache.key_of(key, "corrected") for key in keys]
    corrected = cache.read(flag_keys) if keys else {}
    corrected |= dict.fromkeys(
        done.keys() - corrected, bool(done) and model_key(expert) != model_key(naive)
    )
    missing = [i for i in range(len(distinct)) if i not in done]
    with progress("Guiding by token", len(distinct), len(done)) as bar:
        for start in range(0, len(missing), PAIRS_AT_ONCE):
            batch = missing[start : start + PAIRS_AT_ONCE]
            parts = [_answer_logits(m, [distinct[i] for i in batch], width) for m in models]
            (strong, answers), (tuned, _), (untuned, _) = parts
            if any(model_answers != answers for _, model_answers in parts):
                raise VocabularyError("The models split the same answer into different tokens.")
            sizes = list(map(len, answers))
            shifts = (tuned != untuned).any(dim=-1).split(sizes)
            corrected.update(zip(batch, (bool(shift.any()) for shift in shifts), strict=True))
            logp = (strong + tuned - untuned).log_softmax(dim=-1)
            chosen = logp[range(len(logp)), [token for answer in answers for token in answer]]
            totals = [float(tokens.sum()) for tokens in chosen.split(sizes)]
            done.update(zip(batch, totals, strict=True))
            if keys:
                flags = {flag_keys[i]: corrected[i] for i in batch}
                cache.write({keys[i]: done[i] for i in batch} | flags)
            bar.update(len(batch))
    if distinct and not any(corrected.values()):
        _warn_of_no_correction()
    return [done[i] for i in range(len(distinct))]


def _cache_keys(
    models: Sequence[LanguageModel], width: int, pairs: Sequence[tuple[str, str]]
) -> list[str]:
    """The cache key of each pair, or no keys if one of the models cannot be cached."""
    if not all(map(is_cacheable, models)):
        return []
    common = cache.key_of("token guidance", width, *map(model_key, models))
    keys = []
    for pair in pairs:
        first, *others = (key_ids(model, pair) for model in models)
        keys.append(cache.key_of(common, first, *(others if others != [first, first] else [])))
    return keys


def _answer_logits(
    model: LanguageModel, pairs: Sequence[tuple[str, str]], width: int
) -> tuple[torch.Tensor, list[tuple[int, ...]]]:
    """The logits before each token of each answer, and those tokens."""
    contexts, answers = [], []
    for text, answer in pairs:
        prompt = engine.encode(model, text)
        ids, start = with_answer(model, prompt, answer)
        contexts += [replace(prompt, ids=ids[:end]) for end in range(start, len(ids))]
        answers.append(ids[start:])
    return engine.logits(model, contexts)[:, :width], answers


def _shared_width(models: Sequence[LanguageModel]) -> int:
    """How many token ids the models share. Logits beyond them are padding."""
    for other in models[1:]:
        if plain_vocabulary(other.tokenizer) != plain_vocabulary(models[0].tokenizer):
            raise VocabularyError(
                f"{models[0].name} and {other.name} have different vocabularies, so their logits "
                "cannot be added. Guide over actions instead, or use models of one family."
            )
    return min(min(len(model.tokenizer), model.config.vocab_size) for model in models)


def _warn_of_no_correction() -> None:
    warnings.warn(
        "The tuned and untuned models give the same scores, so guidance changes nothing. "
        "Load them separately: adding an adapter alters a model in place.",
        stacklevel=3,
    )
