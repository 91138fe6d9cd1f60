"""The probability of whole candidate answers."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from tomutils.engine.identity import is_cacheable, model_key, run_keys
from tomutils.engine.jobs import Ids, Job
from tomutils.engine.measuring import described, measured, run_in_words
from tomutils.engine.model import LanguageModel, check_finite
from tomutils.engine.patches import Run, Runs, checked_runs
from tomutils.engine.prompts import with_answer
from tomutils.engine.schedule import execute
from tomutils.engine.stored import replay_of
from tomutils.errors import TomutilsError
from tomutils.storage import cache

Answers = Sequence[str] | Sequence[Sequence[str]]  # the same for every run, or a list for each
Candidate = tuple[Ids, int]  # the ids of prompt and answer, and where the answer starts


@dataclass(frozen=True)
class Scores:
    """How likely one run finds each of its candidate answers."""

    logp: dict[str, float]  # summed over the answer's tokens
    greedy: tuple[str, ...]  # the answers that greedy decoding would begin with
    top_token: str  # the likeliest next token, whether or not it starts an answer

    @property
    def best(self) -> str:
        return max(self.logp, key=self.logp.__getitem__)

    @property
    def mass(self) -> float:
        """Total probability of the answers. When it is low, the model wants to say other things."""
        return sum(map(math.exp, self.logp.values()))


def score(
    model: LanguageModel, runs: Runs, answers: Answers, *, label: str = "Scoring"
) -> list[Scores]:
    """Score each run's answers. Results are stored on disk as they finish, and reused."""
    checked = checked_runs(model, runs, fetch=False)
    asked = list(zip(checked, _listed(answers, len(checked)), strict=True))
    values = measured(
        replay_of(model),
        "score",
        asked,
        lambda missing: _scored(
            model, [run for run, _ in missing], [texts for _, texts in missing], label
        ),
        common=model,
        own=lambda question: [described(question[0]), question[1]],
        settle=functools.partial(_settled, model),
        in_words=lambda question, value: (
            run_in_words(model, question[0])
            | {"option": question[1], "logp": value[0], "top_token": value[2]}
        ),
    )
    scores = []
    for (_, choices), (logp, greedy, top) in zip(asked, values, strict=True):
        said = tuple(text for text, hit in zip(choices, greedy, strict=True) if hit)
        scores.append(Scores(dict(zip(choices, logp, strict=True)), said, top))
    return scores


def _scored(model: LanguageModel, runs: list[Run], texts: list[list[str]], label: str) -> list:
    """For each run: its answers' log-probabilities, their greedy flags, and its top token."""
    checked, candidates = _prepare(model, runs, texts)
    keys = []
    if is_cacheable(model):
        weights = model_key(model)
        keys = [
            cache.key_of("score", weights, run, [(ids[start:], start) for ids, start in choices])
            for run, choices in zip(run_keys(checked, model), candidates, strict=True)
        ]
    done = cache.read(keys) if keys else {}
    missing = {i: (run, candidates[i]) for i, run in enumerate(checked) if i not in done}
    with torch.no_grad():
        for batch in _score_batches(model, missing, label):
            new = {i: [logp.tolist(), greedy, top] for i, (logp, greedy, top) in batch.items()}
            if keys:
                cache.write({keys[i]: value for i, value in new.items()})
            done.update(new)

    decode = functools.cache(lambda token: model.tokenizer.decode([token]))
    return [[*done[index][:2], decode(done[index][2])] for index in range(len(checked))]


@torch.no_grad()
def _settled(
    model: LanguageModel, asked: tuple[Run, list[str]], stored: list, margin: float
) -> list:
    """What `_scored` gives, with each choice that is within `margin` of a tie made as stored."""
    ((logp, greedy, top),) = _scored(model, [asked[0]], [asked[1]], "Scoring")
    (run,), (candidates,) = _prepare(model, [asked[0]], [asked[1]])
    jobs = [Job(ids[:-1], run.patches, run.knockouts, len(ids) - at) for ids, at in candidates]
    outputs = {i: out for batch in execute(model, jobs, "Scoring") for i, out in batch.items()}
    for slot, (ids, start) in enumerate(candidates):
        logits, answer = outputs[slot].logits.float().cpu(), torch.tensor(ids[start:])[:, None]
        leads = logits.gather(1, answer)[:, 0] - logits.scatter(1, answer, -math.inf).amax(dim=1)
        if leads.min().abs() <= margin:
            greedy[slot] = stored[1][slot]
    first = outputs[0].logits[0].float()
    rivals = (first >= first.max() - margin).nonzero().tolist()
    return [logp, greedy, stored[2] if stored[2] in map(model.tokenizer.decode, rivals) else top]


def answer_logp(model: LanguageModel, runs: Runs, answers: Answers) -> list[torch.Tensor]:
    """The answers' log-probabilities, one tensor a run, with gradients and no disk cache."""
    checked, candidates = _prepare(model, runs, answers)
    items = dict(enumerate(zip(checked, candidates, strict=True)))
    logp_by_run = {
        index: logp
        for batch in _score_batches(model, items, "Scoring")
        for index, (logp, _, _) in batch.items()
    }
    return [logp_by_run[index] for index in items]


def _listed(answers: Answers, n_runs: int) -> list[list[str]]:
    """A list of answers for each run."""
    if isinstance(answers, str):
        raise TomutilsError("Expected a list of answers; put a single one in a list.")
    shared = [answer for answer in answers if isinstance(answer, str)]
    texts = [shared] * n_runs if shared else [list(choices) for choices in answers]
    if len(texts) != n_runs or not all(texts) or 0 < len(shared) < len(answers):
        raise TomutilsError(
            f"Give one list of answers for all {n_runs} runs, or a non-empty list for each."
        )
    return texts


def _prepare(
    model: LanguageModel, runs: Runs, answers: Answers
) -> tuple[list[Run], list[list[Candidate]]]:
    """The checked runs, and each one's tokenised candidates."""
    checked = checked_runs(model, runs)
    texts = _listed(answers, len(checked))
    tokenise = functools.cache(functools.partial(with_answer, model))
    candidates = [
        [tokenise(run.prompt, text) for text in choices]
        for run, choices in zip(checked, texts, strict=True)
    ]
    for run, choices in zip(checked, candidates, strict=True):
        start = min(start for _, start in choices)
        touched = [p.positions for p in run.patches] + [cut.queries for cut in run.knockouts]
        if any(max(positions) >= start for positions in touched):
            raise TomutilsError(
                "A patched token at the end of the prompt is split differently once an answer "
                "follows it. End the prompt in a word or ':' instead of white space."
            )
    return checked, candidates


def _score_batches(
    model: LanguageModel, items: dict[int, tuple[Run, list[Candidate]]], label: str
) -> Iterator[dict[int, tuple[torch.Tensor, list[bool], int]]]:
    """Yield the runs that each batch completes: (log-probabilities, greedy flags, top token)."""
    jobs, owners = [], []
    for index, (run, candidates) in items.items():
        # Answers that differ only in their last token are read from the same logits.
        slots = defaultdict(list)
        for slot, (ids, start) in enumerate(candidates):
            slots[ids[:-1], len(ids) - start].append(slot)
        for (context, n_logits), readers in slots.items():
            jobs.append(Job(context, run.patches, run.knockouts, n_logits))
            owners.append((index, readers))

    pending: dict[int, dict[int, tuple[torch.Tensor, bool, int]]] = defaultdict(dict)
    for batch in execute(model, jobs, label):
        finished = {}
        for job, output in batch.items():
            index, readers = owners[job]
            candidates, parts = items[index][1], pending[index]
            logp = output.logits.float().log_softmax(dim=-1)  # (answer token, vocabulary)
            top = tuple(logp.argmax(dim=-1).tolist())
            targets = [ids[start:] for ids, start in map(candidates.__getitem__, readers)]
            totals = logp.gather(1, torch.tensor(targets, device=logp.device).T).sum(dim=0).cpu()
            check_finite(model, totals[:, None])
            for slot, target, total in zip(readers, targets, totals, strict=True):
                parts[slot] = total, target == top, top[0]
            if len(parts) == len(candidates):
                logps, greedy, tops = zip(*map(parts.pop, range(len(candidates))), strict=True)
                finished[index] = torch.stack(logps), list(greedy), tops[0]
        yield finished
