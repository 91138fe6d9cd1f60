import weakref

from tomutils.games import Settings, Study


def test_backends_of_one_name_share_a_model_until_it_is_changed_or_dropped(checkpoint, tmp_path):
    name = str(checkpoint)
    study = Study(Settings(model=name, out_dir=tmp_path / "out"))
    player, thinker = study.backend(name), study.backend(name, 8)
    assert player.model is thinker.model
    assert (player.thinking_tokens, thinker.thinking_tokens) == (0, 8)
    next(player.model.network.parameters()).zero_()
    fresh = study.backend(name).model
    assert fresh is not player.model and fresh.is_untouched
    gone = weakref.ref(fresh)
    del fresh
    assert gone() is None
