from dataclasses import replace

import pytest

from tomutils.models.backends import LocalBackend, Request, replies_to, samples

ASKED = Request(0, "", max_tokens=4, temperature=1.0)


def test_no_two_samples_share_their_random_numbers():
    texts = ["a"] * 30 + ["b"] * 30
    assert (
        len({request.seed for seed in range(3) for request in samples(ASKED, texts, seed)}) == 180
    )
    assert samples(ASKED, texts[:5], 0) == samples(ASKED, texts, 0)[:5]


@pytest.mark.parametrize("room", [1, 5, 100])
def test_replies_come_back_in_order_whatever_the_room(model, room, monkeypatch):
    model.use_cache = False
    asked = replace(ASKED, earlier=(("Amy takes a jar", "tea"),))
    requests = samples(asked, ["Ben", "Amy takes a cup", "Ben", "a jar", *["Ben"] * 6], 0)
    alone = [LocalBackend(model).ask([request])[0] for request in requests]
    monkeypatch.setattr(LocalBackend, "side_by_side", lambda self, request: room)
    assert replies_to(LocalBackend(model), requests, "Writing") == alone
    assert len({reply.text for reply in alone}) > 5
