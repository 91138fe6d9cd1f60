"""Read attention weights from a network as it runs, in the precision in which it forms them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from tomutils.engine._fast.attention import attending
from tomutils.engine.model import LanguageModel
from tomutils.engine.sites import attention_of

Weights = dict[int, torch.Tensor]  # by layer: (1, head, query, key)


@contextmanager
def watching(model: LanguageModel, layers: tuple[int, ...]) -> Iterator[tuple[Weights, dict]]:
    """Each layer's latest attention weights, and the options with which to call the network."""
    seen, sdpa = Weights(), _LastSDPA()
    uses_sdpa = model.config._attn_implementation == "sdpa"

    def note(layer: int, module: object, args: object, output: tuple) -> None:
        seen[layer] = sdpa.call() if sdpa.call else output[1]

    with ExitStack() as stack:
        stack.enter_context(sdpa if uses_sdpa else attending(model, "eager"))
        for layer in layers:
            if (attention := attention_of(model._blocks[layer])) is not None:
                stack.enter_context(attention.register_forward_pre_hook(sdpa.forget))
                stack.enter_context(attention.register_forward_hook(partial(note, layer)))
        yield seen, {} if uses_sdpa else {"output_attentions": True}


class _LastSDPA(TorchFunctionMode):
    """Remembers the last call of SDPA, which does not give its weights."""

    call: Callable[[], torch.Tensor] | None = None

    def __torch_function__(
        self, func: Callable, types: object, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is scaled_dot_product_attention:
            self.call = partial(_weights, *args, **kwargs or {})
        return func(*args, **kwargs or {})

    def forget(self, module: object, args: object) -> None:
        self.call = None


def _weights(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    *others: Any,
    **options: Any,
) -> torch.Tensor:
    """In float32, as within SDPA. With one-hot values, its output is the weights themselves."""
    one_hot = torch.eye(key.shape[-2], device=key.device).expand(*key.shape[:-1], -1)
    if attn_mask is not None and attn_mask.is_floating_point():
        attn_mask = attn_mask.float()
    return scaled_dot_product_attention(
        query.float(), key.float(), one_hot, attn_mask, *others, **options
    )
