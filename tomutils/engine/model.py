"""A Hugging Face model with its tokenizer, and the facts the engine needs about it."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

from tomutils.engine.admission import check_adapter, check_causal
from tomutils.errors import TomutilsError


@dataclass(eq=False, repr=False)
class LanguageModel:
    """Made by `load_model`, or directly from a model that is already in memory."""

    network: Any
    tokenizer: Any
    name: str
    _: KW_ONLY
    revision: str | None = None
    batch_tokens: int = 2048  # about how many tokens one forward pass holds
    fast: bool = True  # False forces plain hooks, one prompt at a time
    use_cache: bool = True  # False neither reads nor writes results on disk

    def __post_init__(self) -> None:
        check_causal(self.network.config, self.name)
        for adapter in getattr(self.network, "peft_config", {}).values():
            check_adapter(adapter, f"of {self.name}")
        self.network.eval()

    def __repr__(self) -> str:
        return f"<{self.name}: {self.n_layers} layers, {self.dtype_name} on {self.device.type}>"

    @property
    def outline(self) -> "LanguageModel":
        """The model itself, or for one whose weights are not loaded, its modules without them."""
        return self

    @property
    def config(self) -> Any:
        return self.network.config.get_text_config()

    @cached_property
    def blocks(self) -> nn.ModuleList:
        """The decoder blocks. Layer L means the output of `blocks[L]`."""
        decoder = self.network.get_decoder()
        for module in [*decoder.modules(), *self.network.modules()]:
            if isinstance(module, nn.ModuleList) and len(module) == self.config.num_hidden_layers:
                return module
        raise TomutilsError(f"Found no list of decoder blocks in {self.name}; use another model.")

    @property
    def n_layers(self) -> int:
        return len(self.outline.blocks)

    @property
    def n_weights(self) -> int:
        """Packed weights too, which `parameters()` does not list."""
        network = self.outline.network
        packed = [layer for layer in network.modules() if vars(layer).get("tied") == []]
        return network.num_parameters() + sum(m.in_features * m.out_features for m in packed)

    @property
    def device(self) -> torch.device:
        """Where token ids go."""
        device = self.network.get_input_embeddings().weight.device
        return torch.device("cpu") if device.type == "meta" else device  # meta: offloaded

    @property
    def dtype_name(self) -> str:
        """The precision, as `load_model` names it."""
        plain = str(self.network.dtype).removeprefix("torch.")
        return getattr(self.network, "tomutils_precision", plain) if plain == "float32" else plain


def is_offloaded(module: nn.Module) -> bool:
    """Whether accelerate fetches some of its weights only while they are in use."""
    return any(weight.is_meta for weight in module.parameters())


def has_foreign_hooks(model: LanguageModel) -> bool:
    """Whether the user has hooked the network, which changes it in ways we cannot see."""
    return any(
        not getattr(hook, "__module__", "").startswith("transformers.")
        for module in model.network.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    )


def check_length(model: LanguageModel, n_tokens: int) -> None:
    limit = getattr(model.config, "max_position_embeddings", None)
    limit = limit or getattr(model.config, "max_seq_len", None)
    if limit and n_tokens > limit:
        raise TomutilsError(
            f"A prompt and its answer need {n_tokens} tokens, but {model.name} takes at most "
            f"{limit}. Shorten the prompt or use a model with a longer context."
        )


def check_finite(model: LanguageModel, values: torch.Tensor) -> None:
    """Stop on overflow. A lone -inf is allowed: some models mask unused tokens with it."""
    if not values.amax(dim=-1).isfinite().all():
        remedy = "Check its weights and the patches"
        if model.dtype_name != "float32":
            remedy = "Set dtype to 'float32', or to 'bfloat16' if float16 overflowed"
        raise TomutilsError(f"{model.name} gave non-finite values in {model.dtype_name}. {remedy}.")
