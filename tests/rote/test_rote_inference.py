import copy
import math
import random
from collections import Counter

import numpy as np
import pytest
from scipy.special import softmax
from test_rote_programs import agent
from test_rote_world import room

from tomutils.errors import TomutilsError
from tomutils.rote import grammar, infer, lesson, protocols
from tomutils.rote.agents import AGENTS
from tomutils.rote.ensemble import Evidence, Noise
from tomutils.rote.episodes import Episode, run
from tomutils.rote.inference import NoProgramWarning, vary
from tomutils.rote.machines import Machine
from tomutils.rote.world import ACTIONS, LEFT, RIGHT

STEPS = run(AGENTS["left-right"], room((3, 2)), 30)  # llrrrrllll...
POOL = [
    Machine(grammar.parse(text))
    for text in ("left", "right", "stay", "left turning back", "left until wall; right")
]


def teacher_forced(forecaster, steps):
    """The plain version of the multi-step protocol: one prediction at a time."""
    forecasts = zip(protocols.forecasts(forecaster, steps), steps, strict=True)
    return [lesson.credit(chances, step["action"]) for chances, step in forecasts]


MATCHES = np.array([3, 4, 0, 7, 6])  # in the first seven steps


def fixed(programs):
    return lambda steps, n, seed: programs


def enumerated(epsilon):
    joint = [
        math.exp(p.log_prior) * (1 - epsilon) ** m * (epsilon / 5) ** (7 - m)
        for p, m in zip(POOL, MATCHES, strict=True)
    ]
    return np.array(joint) / sum(joint)


def weights_of(ensemble):
    return [dict(zip(ensemble.programs, ensemble.weights, strict=True))[p] for p in POOL]


def test_weights_equal_exact_enumeration():
    ensemble = infer(STEPS[:7], fixed(POOL * 2), epsilon=0.4, rejuvenate=False)
    assert weights_of(ensemble) == pytest.approx(enumerated(0.4))
    top = infer(STEPS[:7], fixed(POOL), epsilon=0.4, rejuvenate=False, top_k=2)
    best = np.sort(enumerated(0.4))[::-1][:2]
    assert top.weights == pytest.approx(best / best.sum())


def test_the_authors_weighting_is_a_softmax_of_matches():
    ensemble = infer(STEPS[:7], fixed(POOL), weighting="matches", rejuvenate=False)
    assert weights_of(ensemble) == pytest.approx(softmax(MATCHES))
    assert ensemble.noise.epsilon == pytest.approx(0.648, abs=1e-3)


@pytest.mark.parametrize("kernel", [None, lambda program, rng: (rng.choice(POOL), 0.0)])
def test_the_particles_approach_the_exact_posterior(kernel, monkeypatch):
    resampled, resample = [], lesson.systematic
    monkeypatch.setattr(lesson, "systematic", lambda *a: resampled.append(1) or resample(*a))
    evidence = Evidence(STEPS[:7], Noise(0.5, ACTIONS, lesson))
    assert all(map(evidence.runs, POOL))
    particles, weights = lesson.smc(POOL * 600, evidence, kernel, random.Random(0))
    found = [weights[[p == program for p in particles]].sum() for program in POOL]
    assert resampled
    assert found == pytest.approx(enumerated(0.5), abs=0.025)


def test_varying_a_program_is_reversible_under_the_prior():
    a, b = (Machine(grammar.parse(text)) for text in ("left", "left turning right"))
    rng = random.Random(0)
    forth, back = (Counter(vary(start, rng) for _ in range(20_000)) for start in (a, b))
    correction = a.log_prior - b.log_prior
    assert back[a, -correction] / forth[b, correction] == pytest.approx(math.exp(correction), 0.15)


def test_rejuvenation_mends_a_near_miss_and_redraws_the_useless():
    near = [Machine(grammar.parse("left")), *[POOL[2]] * 29]
    assert infer(STEPS[:19], fixed(near), rejuvenate=False).programs[0] == near[0]
    assert "turning back" in infer(STEPS[:19], fixed(near)).programs[0].source
    calls = []
    infer(STEPS[:19], lambda steps, n, seed: calls.append((n, seed)) or POOL[:3], n=3, seed=5)
    assert calls == [(3, 5), (1, 6)]


def test_predict_changes_nothing_and_observe_advances():
    counter = agent("self.n += 1; return self.n % 6")
    ensemble = infer(STEPS[:2], fixed([counter.source]))
    seen = STEPS[2]["observation"]
    assert [ensemble.predict(seen) for _ in range(3)] == [3, 3, 3]
    before = copy.copy(ensemble)
    ensemble.observe(seen, 0)
    assert (before.predict(seen), ensemble.predict(seen)) == (3, 4)
    ensemble.restart()
    assert ensemble.predict(seen) == 1


def test_observing_step_by_step_gives_the_same_weights_unless_frozen():
    ensemble = infer(STEPS[:3], fixed(POOL), epsilon=0.4, rejuvenate=False)
    frozen, weights = copy.copy(ensemble), ensemble.weights
    frozen.frozen = True
    for step in STEPS[3:7]:
        ensemble.observe(**step)
        frozen.observe(**step)
    assert weights_of(ensemble) == pytest.approx(enumerated(0.4))
    assert frozen.weights == pytest.approx(weights)


def test_with_no_survivor_it_says_so_and_predicts_uniformly():
    with pytest.warns(NoProgramWarning, match="No program survived.*syntax error"):
        ensemble = infer(STEPS, fixed(["def ("]))
    assert ensemble.programs == []
    assert set(ensemble.probabilities(STEPS[0]["observation"]).values()) == {1 / 6}
    seen = [STEPS[0]["observation"] | {"time": time} for time in range(100)]
    assert set(map(ensemble.predict, seen)) == set(range(6))


def test_a_program_that_fails_later_abstains_and_is_counted():
    brittle = agent("return [2, 2][obs['time']]")
    ensemble = infer(STEPS[:2], fixed([brittle, agent("return 4")]))
    assert ensemble.probabilities(STEPS[2]["observation"])[4] == 1
    ensemble.observe(**STEPS[2])
    assert ([f.kind for f in ensemble.failures], len(ensemble.programs)) == (["crash"], 1)


@pytest.mark.parametrize(
    "text", ["right turning back", "down until wall; up until 2 steps; repeat"]
)
def test_the_search_is_at_least_as_good_as_the_program_that_made_the_data(text):
    truth, world, memory, steps = Machine(grammar.parse(text)), room((2, 2)), None, []
    for _ in range(19):
        (action,), memory = truth.run([world.observation()], memory)
        steps.append({"observation": world.observation(), "action": action})
        world = world.after(action)
    known = infer(steps, fixed([truth]), rejuvenate=False).log_weights[0]
    assert infer(steps, rejuvenate=False).log_weights[0] >= known - 1e-9


@pytest.mark.parametrize(
    "setting", [{"n": 0}, {"epsilon": 0}, {"weighting": "x"}, {"actions": "ab"}]
)
def test_bad_settings_are_refused(setting):
    with pytest.raises(TomutilsError):
        infer(STEPS, **setting)


def test_protocols_score_a_hand_worked_forecaster():
    shown = []

    def always_left(steps):
        shown.append(len(steps))
        return infer(steps, fixed(POOL[:1]), rejuvenate=False)

    episode = Episode("e", "left-right", STEPS, STEPS)
    rows = protocols.evaluate(always_left, [episode], ["new layout", "roll-out"])
    scores = rows.groupby("protocol").accuracy.agg(list)
    assert shown == [19]
    assert scores["single-step"] == [0]
    assert scores["multi-step"] == scores["roll-out"] == [0, 0, 0, 1, 1, 1, 1, 0, 0, 0]
    assert scores["new layout"] == [1, 1, 0, 0, 0, 0, 1, 1, 1, 1]
    assert rows.distance.dropna().tolist() == [2, 3, 4, 3, 2, 1, 0, 1, 2, 3]
    assert lesson.credit({LEFT: 0.4, RIGHT: 0.4, 0: 0.2}, LEFT) == 0.5
