"""Adapters, tuned models and subspaces, which are trained only if a measurement needs them."""

from collections.abc import Callable
from pathlib import Path

import xxhash

from tomutils.engine.deferred import Source
from tomutils.engine.measuring import measured_once, overwrite
from tomutils.storage import reference
from tomutils.storage.files import write_together
from tomutils.storage.replay import Replay

KIND = reference.TRAINED


class Trained(Source):
    """A folder of weights that `train` makes when needed. Measurements are keyed on its weights.

    What is stored is the digest of those weights, and if it is `shipped`, the folder too.
    """

    def __init__(
        self, replay: Replay, recipe: object, train: Callable[[], Path], shipped: bool = False
    ) -> None:
        self.replay, self._recipe, self._train = replay, [recipe, shipped], train
        self.is_exact = shipped
        self._folder: Path | None = None
        with replay.paused(False):
            self.request: str = measured_once(replay, KIND, self._recipe, self._trained, "never")

    def __fspath__(self) -> str:
        return str(self.fetch())

    def fetch(self) -> Path:
        if self._folder is None and self.is_exact:
            folder = reference.root() / reference.TRAINED / self.request
            if digest_of(folder) != self.request:
                raise reference.unusable(folder)
            self._folder = folder
        elif self._folder is None:
            with self.replay.paused():
                digest = self._trained()
            if digest != self.request and self.replay.aim != "verify":
                self.request = digest
                overwrite(self.replay, KIND, self._recipe, digest)
        assert self._folder
        return self._folder

    def _trained(self) -> str:
        """Train, and return the digest of the weights. A recording also saves a shipped folder."""
        self._folder = self._train()
        digest = digest_of(self._folder)
        if self.is_exact and self.replay.aim == "record":
            target = reference.root() / reference.TRAINED / digest
            files = {target / path.name: path.read_bytes() for path in self._folder.iterdir()}
            write_together(files, reference.VARIABLE)
        return digest


def digest_of(folder: Path) -> str:
    """A digest of the safetensors files in `folder`."""
    digest = xxhash.xxh3_64()
    for path in sorted(folder.glob("[!.]*.safetensors")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
