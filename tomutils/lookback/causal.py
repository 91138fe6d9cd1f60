"""The paper's hypothesis, as a program whose variables can be intervened on."""

from collections.abc import Iterable
from typing import Any

from tomutils.errors import unknown
from tomutils.lookback.stories import UNKNOWN, Question


def causal_model(question: Question, **fixed: Any) -> dict[str, Any]:
    """The value of every variable. A keyword argument fixes that variable instead."""
    story, values = question.story, {}

    def let(name: str, value: Any) -> Any:
        values[name] = fixed.get(name, value)
        return values[name]

    # Sources: each character and container gets an ordering ID (OI).
    character_oi = let("character_oi", {name: k for k, name in enumerate(story.characters)})
    object_oi = let("object_oi", {name: k for k, name in enumerate(story.containers)})

    # Binding lookback: each drink holds an address (two OIs) and a payload (its own OI) ...
    addresses = [
        (character_oi[character], object_oi[container])
        for character, container in zip(story.characters, story.containers, strict=True)
    ]
    binding = let("binding", {state: (addresses[k], k) for k, state in enumerate(story.states)})
    # ... and the question holds the pointer.
    who = let("query_character_oi", character_oi.get(question.character))
    what = let("query_object_oi", object_oi.get(question.container))

    # Visibility lookback: if pointer and address match, fetch the OI of whoever is watched.
    source = let("visibility_source", {0: 1} if story.visibility == "one-way" else {})
    address, pointer = let("visibility_address", source), let("visibility_pointer", source)
    watched = let("visibility_payload", address.get(who) if address == pointer else None)

    # Answer lookback: the fetched OI points at a drink, and the drink's word is the payload.
    fetched = [oi for at, oi in binding.values() if at in [(who, what), (watched, what)]]
    answer_pointer = let("answer_pointer", fetched[0] if fetched else None)
    drinks = {oi: state for state, (_, oi) in binding.items()}
    let("answer_payload", drinks.get(answer_pointer, UNKNOWN))
    return values


def interchange(
    original: Question, counterfactual: Question, swap: Iterable[str], hold: Iterable[str] = ()
) -> str:
    """The answer when `swap` comes from the counterfactual and `hold` stays as in the original."""
    fixed = {}
    for names, values in ((swap, causal_model(counterfactual)), (hold, causal_model(original))):
        for name in names:
            if name not in values:
                raise unknown("variable", name, values)
            fixed[name] = values[name]
    return causal_model(original, **fixed)["answer_payload"]
