"""Know whether anyone but this package can have changed a network."""

import gc
from typing import Any
from uuid import uuid4

from torch import nn

from tomutils.engine import contents
from tomutils.engine.kernels import PackedLinear
from tomutils.storage.cache import key_of


class Custody:
    """Tracks whether a network may have changed since it was loaded.

    A network that we loaded is private until it is handed out, and is examined only once.
    Any other may change between two calls in any way, so it is examined whole each time.
    """

    def __init__(self, network: Any) -> None:
        self.network, self.is_private = network, False
        self.stamp = ""  # tells a private network's state from every other
        self.blocks: nn.ModuleList | None = None
        self._settings_as_loaded = self._weights = ""
        self._attributes_as_loaded: str | None = None
        self._modules: list[nn.Module] = []

    def __del__(self) -> None:
        """Free a network that is spread over devices, which accelerate's hooks hold in cycles."""
        if hasattr(vars(self).get("network"), "_hf_hook"):
            vars(self).clear()
            gc.collect()

    def take(self) -> None:
        """Mark the network as private. Call this after each change, if nobody else holds it."""
        self.is_private, self.stamp, self._weights = True, uuid4().hex, ""
        self._settings_as_loaded = self.settings()
        self._modules, self.blocks = list(self.network.modules()), None

    def hand_out(self) -> Any:
        """The network, which from now on is no longer private."""
        if self.is_private:
            for layer in self._modules:
                if isinstance(layer, PackedLinear) and layer.tied:
                    layer.unpacked()  # or it would miss a change to the embeddings
            self._attributes_as_loaded = contents.attributes_digest(self.network)
            self.is_private, self._modules = False, []
        return self.network

    def modules(self) -> list[nn.Module]:
        return self._modules if self.is_private else list(self.network.modules())

    def has_foreign_code(self) -> bool:
        """Whether the network runs code that we cannot judge, or is in training mode."""
        return (
            contents.is_hooked(self.modules())
            or self.is_monkeypatched()
            or not (self.is_private or contents.attributes_digest(self.network))
        )

    def is_monkeypatched(self) -> bool:
        return contents.is_monkeypatched(set(map(type, self.modules())), self._attention())

    def settings(self) -> str:
        """The config as text, with the kind of attention, which the config does not list."""
        return f"{contents.config_text(self.network.config)} {self._attention()}"

    def _attention(self) -> str:
        return self.network.config.get_text_config()._attn_implementation

    def has_settings_as_loaded(self) -> bool:
        return self.settings() == self._settings_as_loaded

    def weights(self) -> str:
        """A digest of all the values of the network's weights."""
        if not self.is_private:
            return key_of(contents.weight_digests(self.network))
        if not self._weights:
            digests = contents.weight_digests(self.network)
            # Long rope overwrites its frequencies to suit the last text.
            originals = {name: name.replace(".inv_freq", ".original_inv_freq") for name in digests}
            self._weights = key_of({n: digests.get(originals[n], digests[n]) for n in digests})
        return self._weights

    def edits(self) -> list[str | None]:
        """Key parts that set the network apart from one loaded with its weights and config."""
        if self.is_private:
            return [] if self.has_settings_as_loaded() else [self._settings_as_loaded]
        attributes = contents.attributes_digest(self.network)
        is_as_loaded = attributes == self._attributes_as_loaded and self.has_settings_as_loaded()
        return [] if is_as_loaded else [attributes]
