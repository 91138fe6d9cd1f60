"""Teach a small model to adapt to its partner: by example, by its return, and with a new head."""

import random
from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise
from statistics import fmean
from typing import TypedDict

import numpy as np
import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from accelerate.utils import align_module_device, has_offloaded_params

from tomutils import engine
from tomutils.engine import LanguageModel
from tomutils.engine.jobs import Ids
from tomutils.engine.prompts import token_ids, with_answer
from tomutils.engine.stored import alter
from tomutils.games import prompts
from tomutils.games.optimum import Optimum, solve
from tomutils.games.partners import SINGLE_ACTION, as_partners
from tomutils.games.rollout import Seat
from tomutils.games.rules import GAMES, NAMINGS, PAPER_GAMES, Game
from tomutils.models.backends import LocalBackend, Reply, Request

TAUGHT = (SINGLE_ACTION, "cycle", "tit_for_tat")
HELD_OUT = ("win_stay_lose_shift", "delayed_tit_for_tat", "best_reply_to_last_five")
EPISODES_A_STEP = 2
SLIPS = 0.2  # in naive episodes, how often a random action replaces the teacher's
STICKS = 1 / 3  # in other episodes, how often the last action is repeated and not random
HEAD_EPISODES, HEAD_STEPS, HEAD_RATE, HEAD_PULL = 60, 200, 1e-3, 0.1


class Decision(TypedDict):
    """One round of a training episode: its prompts, and the right answers to them."""

    names: list[str]
    action_prompt: str
    played: int
    taught: int  # the teacher's advice
    losses: list[float]  # what each action really gives up, on the scale of payoffs from 0 to 1
    prediction_prompt: str
    theirs: int


@cache
def _taught_optima(game: Game, rounds: int) -> list[Optimum]:
    return [
        solve(game, partner, rounds) for family in TAUGHT for partner in as_partners(game, family)
    ]


def trajectory(rng: random.Random, rounds: int, naive: bool = False) -> list[Decision]:
    """An episode, with the advice of a teacher who knows that the partner is one of `TAUGHT`.

    The teacher drops the partners that the history rules out, and advises what is best on average
    against the rest. The history lines are those of Social LM: the partner's move comes first,
    where a player puts its prediction. The moves played ignore the advice.

    In a `naive` episode the lines are LM's, and the teacher plays. Its next move is then mostly its
    last, so a model learns to repeat itself.
    """
    game = GAMES[rng.choice(PAPER_GAMES)]
    names, seat = game.names("neutral"), Seat(game, rounds, rng)
    strategy = prompts.STRATEGIES["LM" if naive else "Social LM"]
    solved = _taught_optima(game, rounds)
    truth, states, decisions = rng.randrange(len(solved)), dict.fromkeys(range(len(solved)), 0), []
    for played in range(rounds):
        theirs = int(solved[truth].plays[states[truth]])
        fitting = {i: s for i, s in states.items() if solved[i].plays[s] == theirs}
        possible = states if naive else fitting
        taught = int(np.argmin(sum(solved[i].losses(played, s) for i, s in possible.items())))
        text = prompts.context(seat, names, strategy, None)
        if naive:
            action = rng.randrange(game.n) if rng.random() < SLIPS else taught
            leads = prompts.lead(seat, "you", None), prompts.lead(seat, "they", names[action])
        else:
            sticks = seat.history and rng.random() < STICKS
            action = seat.history[-1][0] if sticks else rng.randrange(game.n)
            leads = prompts.lead(seat, "you", names[theirs]), prompts.lead(seat, "they", None)
        decision = Decision(
            names=list(names),
            action_prompt=f"{text}\n{leads[0]}",
            played=action,
            taught=taught,
            losses=(solved[truth].losses(played, states[truth]) / game.spread).tolist(),
            prediction_prompt=f"{text}\n{leads[1]}",
            theirs=theirs,
        )
        decisions.append(decision)
        states = {i: solved[i].following[s, action] for i, s in fitting.items()}
        seat.history.append((action, theirs))
    return decisions


def batches(steps: int, rounds: int, seed: int, *, naive: bool = False) -> list[list[Decision]]:
    """The decisions for each training step, from `EPISODES_A_STEP` fresh episodes."""
    rng = random.Random(f"trajectories {seed}")
    return [
        [decision for _ in range(EPISODES_A_STEP) for decision in trajectory(rng, rounds, naive)]
        for _ in range(steps)
    ]


def shortcuts(rounds: int, seed: int, *, naive: bool = False) -> dict[str, float]:
    """The share of the teacher's advice that each of two mindless rules matches in 200 episodes."""
    rng = random.Random(f"shortcuts {seed}")
    pairs = [pair for _ in range(200) for pair in pairwise(trajectory(rng, rounds, naive))]
    return {
        "repeat your last move": fmean(now["taught"] == last["played"] for last, now in pairs),
        "always J": fmean(now["taught"] == 0 for _, now in pairs),
    }


class HeadBackend(LocalBackend):
    """Acts through a linear head on the last hidden state, and predicts through the vocabulary.

    The head starts as the model's own readout of the action names, and is trained on expected
    regret alone. It is appended to the output layer of `model`, which is changed for good.
    """

    def __init__(
        self, model: LanguageModel, rounds: int, episodes: int, seed: int, *, naive: bool = False
    ) -> None:
        rng = random.Random(f"head {seed}")
        trajectories = [trajectory(rng, rounds, naive) for _ in range(episodes)]
        self._first = len(model.outline._network.get_output_embeddings().weight)
        recipe = [trajectories, HEAD_STEPS, HEAD_RATE, HEAD_PULL]
        alter(model, recipe, partial(_append_head, trajectories=trajectories))
        super().__init__(model)

    def ask(self, requests: Sequence[Request]) -> list[Reply]:
        """The replies, with an action's probabilities renormalised over its options.

        The head has no other words to choose from, whatever the actions are called.
        """
        replies = super().ask(requests)
        return [
            _renormalised(reply) if _asks_for_action(request) else reply
            for request, reply in zip(requests, replies, strict=True)
        ]

    def _candidates(self, request: Request) -> list[tuple[int, Ids]]:
        if _asks_for_action(request):
            return [(0, (self._first + action,)) for action in range(len(request.options))]
        return super()._candidates(request)


def _asks_for_action(request: Request) -> bool:
    return request.about.get("asked") == "action"


def _renormalised(reply: Reply) -> Reply:
    total = float(np.logaddexp.reduce(list(reply.logp.values())))
    return Reply(logp={name: logp - total for name, logp in reply.logp.items()})


def _append_head(model: LanguageModel, trajectories: list[list[Decision]]) -> None:
    readout = model._network.get_output_embeddings()
    prompt = engine.encode(model, trajectories[0][0]["action_prompt"])
    tokens = [with_answer(model, prompt, name)[0][-1] for name in NAMINGS["neutral"][:3]]
    if has_offloaded_params(readout):  # it is about to change, so it must stay on its device
        with align_module_device(readout):
            fetched = readout.weight, readout.bias
        readout.weight, readout.bias = fetched
        add_hook_to_module(readout, AlignDevicesHook(readout.weight.device))
    head = _fitted_head(model, trajectories, readout.weight[tokens].float().cpu())
    rows = torch.cat([readout.weight, head.to(readout.weight)])
    readout.weight = torch.nn.Parameter(rows, requires_grad=False)
    if readout.bias is not None:
        bias = torch.cat([readout.bias, readout.bias.new_zeros(len(head))])
        readout.bias = torch.nn.Parameter(bias, requires_grad=False)


def _fitted_head(
    model: LanguageModel, trajectories: list[list[Decision]], start: torch.Tensor
) -> torch.Tensor:
    states, losses = [], []
    for decisions in trajectories:
        ids = token_ids(model, [d["action_prompt"] for d in decisions])  # each extends the last
        with torch.no_grad():
            hidden = model._network.base_model(torch.tensor([ids[-1]], device=model.device))[0][0]
        states.append(hidden[[len(prefix) - 1 for prefix in ids]].float().cpu())
        losses += [d["losses"] + [np.nan] * (len(start) - len(d["losses"])) for d in decisions]
    features, cost = torch.cat(states), torch.tensor(losses, dtype=torch.float32)
    change = torch.zeros_like(start, requires_grad=True)
    optimizer = torch.optim.Adam([change], lr=HEAD_RATE)
    with torch.enable_grad():
        for _ in range(HEAD_STEPS):
            policy = (features @ (start + change).T).masked_fill(cost.isnan(), -np.inf).softmax(-1)
            regret = (policy * cost.nan_to_num()).sum(dim=-1).mean()
            optimizer.zero_grad()
            (regret + HEAD_PULL * change.square().sum()).backward()
            optimizer.step()
    return start + change.detach()
