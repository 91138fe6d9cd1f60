"""A Hugging Face model with its tokenizer, and the facts the engine needs about it."""

import re
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain
from typing import Any

import torch
from torch import nn
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from tomutils.engine.custody import Custody
from tomutils.errors import TomutilsError

# These architectures attend in both directions unless their configuration makes them decoders.
ENCODERS = {*MODEL_FOR_MASKED_LM_MAPPING_NAMES, "bert-generation", "cpmant", "xlnet"}
OTHER_HEAD = re.compile(r"For(MaskedLM|\w+Classification|QuestionAnswering|MultipleChoice)$")
# Adapters that add tokens, or that treat a token according to the whole text.
BEYOND_WEIGHTS = ("ADAPTION_PROMPT", "LILY", "POLY", "SHADOW", "XLORA")


def check_causal(config: Any, name: str) -> None:
    text = config.get_text_config()
    decodes = getattr(text, "is_decoder", False) or getattr(text, "causal", False)
    kind = (config.architectures or [config.model_type])[0]
    if (
        config.is_encoder_decoder
        or (text.model_type in ENCODERS and not decodes)
        or getattr(text, "use_bidirectional_attention", None) in (True, "all")
        or getattr(text, "is_causal", True) is False
        or OTHER_HEAD.search(kind)
    ):
        raise TomutilsError(
            f"{name} ({kind}) is not a causal language model: it does not predict each token from "
            "those before it alone. Choose a decoder-only model for text generation."
        )


def check_adapter(config: Any, name: str) -> None:
    kind, task = config.peft_type.value, getattr(config.task_type, "value", config.task_type)
    if task not in (None, "CAUSAL_LM"):
        raise TomutilsError(f"The adapter {name} is for the task {task}. Choose one for CAUSAL_LM.")
    if activated := getattr(config, "alora_invocation_tokens", None):
        kind = "aLoRA"
    if activated or config.is_prompt_learning or kind in BEYOND_WEIGHTS:
        raise TomutilsError(
            f"The adapter {name} is of the kind {kind}, which does not act on each token alike, so "
            "it cannot be applied. Choose one that changes weights, such as LoRA, DoRA or IA3."
        )


class _HandedOut:
    """The field `network`. Whoever reads or sets it may change the network from then on."""

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            raise AttributeError("network")  # so the field has no default
        return model._hand_out()

    def __set__(self, model: Any, network: Any) -> None:
        model._custody = Custody(network)


@dataclass(eq=False, repr=False)
class LanguageModel:
    """A network and its tokenizer, made by `load_model` or from a model already in memory.

    After any use of `network` or `blocks`, each cached call checks the whole network for changes.
    To avoid that, our code reads `_network` and `_blocks`, and changes the network through `alter`.
    """

    network: Any = _HandedOut()
    tokenizer: Any  # type: ignore[misc]
    name: str  # type: ignore[misc]
    _: KW_ONLY
    revision: str | None = None
    batch_tokens: int = 2048  # about how many tokens one forward pass holds
    fast: bool = True  # False forces plain hooks, one prompt at a time
    use_cache: bool = True  # False neither reads nor writes results on disk
    _custody: Custody = field(init=False)

    def __post_init__(self) -> None:
        check_causal(self._network.config, self.name)
        for adapter in getattr(self._network, "peft_config", {}).values():
            check_adapter(adapter, f"of {self.name}")
        self._network.eval()

    def __repr__(self) -> str:
        return f"<{self.name}: {self.n_layers} layers, {self.dtype_name} on {self.device.type}>"

    def _hand_out(self) -> Any:
        return self._custody.hand_out()

    @property
    def _network(self) -> Any:
        return self._custody.network

    @property
    def is_untouched(self) -> bool:
        """Whether the model is known to be as it was loaded, without a look at its weights."""
        custody = self._custody
        return (
            custody.is_private
            and custody.has_settings_as_loaded()
            and not custody.has_foreign_code()
        )

    @property
    def outline(self) -> "LanguageModel":
        """The model itself, or for one whose weights are not loaded, its modules without them."""
        return self

    @property
    def config(self) -> Any:
        return self._network.config.get_text_config()

    @property
    def blocks(self) -> nn.ModuleList:
        """The decoder blocks. Layer L means the output of `blocks[L]`."""
        self._hand_out()
        return self._blocks

    @property
    def _blocks(self) -> nn.ModuleList:
        custody = self._custody
        if custody.blocks is None or not custody.is_private:
            custody.blocks = self._find_blocks()
        return custody.blocks

    def _find_blocks(self) -> nn.ModuleList:
        for module in chain(self._network.get_decoder().modules(), self._network.modules()):
            if isinstance(module, nn.ModuleList) and len(module) == self.config.num_hidden_layers:
                return module
        raise TomutilsError(f"Found no list of decoder blocks in {self.name}; use another model.")

    @property
    def n_layers(self) -> int:
        return len(self.outline._blocks)

    @property
    def n_weights(self) -> int:
        """The number of weights, including packed ones, which `parameters()` does not list."""
        network = self.outline._network
        packed = [layer for layer in network.modules() if vars(layer).get("tied") == []]
        return network.num_parameters() + sum(m.in_features * m.out_features for m in packed)

    @property
    def device(self) -> torch.device:
        """The device to which token ids are sent."""
        device = self._network.get_input_embeddings().weight.device
        return torch.device("cpu") if device.type == "meta" else device  # meta: offloaded

    @property
    def dtype_name(self) -> str:
        """The precision, as `load_model` names it."""
        plain = str(self._network.dtype).removeprefix("torch.")
        return getattr(self._network, "tomutils_precision", plain) if plain == "float32" else plain


def is_offloaded(module: nn.Module) -> bool:
    """Whether accelerate fetches some of the module's weights only while they are in use."""
    return any(weight.is_meta for weight in module.parameters())


def is_trainable(model: LanguageModel) -> bool:
    return any(weight.requires_grad for weight in model._network.parameters())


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
