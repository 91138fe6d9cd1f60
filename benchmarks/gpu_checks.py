"""Hold the engine to plain hooks. Each check gives an error, relative to the size of the values."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from benchmarks import subspaces, tools
from benchmarks.random_models import prompts
from benchmarks.workloads import Cell, Workload
from tomutils import engine
from tomutils.engine import LanguageModel, Prompt

FLOAT32_TOLERANCE = 1e-3
# In 16 bits an error may be this many times the network's own rounding error.
FOR_VALUES, FOR_GRADIENTS, FOR_CHOICES = 3, 5, 10
REPLY = 24  # tokens
Check = Callable[[LanguageModel, LanguageModel], float]  # the engine's model, and the peers'


def difference(found: torch.Tensor, expected: torch.Tensor) -> float:
    return ((found - expected).norm() / expected.norm()).item()


class _InFloat32(TorchFunctionMode):
    """Widens each weight as it is used, so a network that fits only in 16 bits still runs."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict | None = None
    ) -> Any:
        if func is functional.linear:
            args = [None if tensor is None else tensor.float() for tensor in args]
        result = func(*args, **kwargs or {})
        return result.float() if func is functional.embedding else result


def tolerance(model: LanguageModel) -> Callable[[float], float]:
    """From a multiple of the error that plain transformers makes in this precision."""
    ids = tools.ids_of(model, prompts(model, 4, 40))
    rounded = model.network(ids, logits_to_keep=8).logits.float()
    with _InFloat32():
        exact = model.network(ids, logits_to_keep=8).logits
    rounding = difference(rounded, exact)
    return lambda multiple: max(FLOAT32_TOLERANCE, multiple * rounding)


def _uneven(model: LanguageModel) -> list[Prompt]:
    """Prompts of several lengths, with an opening in common."""
    texts = [own.text.split()[: 20 + 7 * i] for i, own in enumerate(prompts(model, 4, 60, 10))]
    return [engine.encode(model, " ".join(words)) for words in texts]


def _logits_for(model: LanguageModel, prompt: Prompt, tokens: list[int]) -> torch.Tensor:
    """What the network makes of each of `tokens`, in one pass over the whole text."""
    ids = torch.tensor([[*prompt.ids, *tokens[:-1]]], device=model.device)
    return model.network(ids, use_cache=False, logits_to_keep=len(tokens)).logits[0].float().cpu()


def _logp(model: LanguageModel, prompt: Prompt, answer: str) -> torch.Tensor:
    tokens = list(map(int, answer.split()))
    return _logits_for(model, prompt, tokens).log_softmax(-1)[range(len(tokens)), tokens].sum()


def scores(ours: LanguageModel, theirs: LanguageModel) -> float:
    """Measured against the spread of the scores, as their mean says only how many tokens exist."""
    asked, answers = _uneven(ours), ["1 2", "1 3", "4 5", "6 7"]
    found = torch.tensor([[*own.logp.values()] for own in engine.score(ours, asked, answers)])
    expected = torch.tensor([[_logp(theirs, own, text) for text in answers] for own in asked])
    return difference(found - expected.mean(), expected - expected.mean())


def patches(ours: LanguageModel, theirs: LanguageModel, by_head: bool) -> float:
    """At the bottom, middle and top, and at two tokens. The worst cell counts."""
    both, top = prompts(ours, 4, 40, 10), ours.n_layers - 1
    head = ours.config.num_attention_heads - 1 if by_head else None
    cells = [Cell(layer, at, head) for layer in sorted({0, top // 2, top}) for at in (20, 39)]
    work = Workload(both[:2], both[2:], cells)
    found, expected = tools.tomutils(ours, work)(), tools.plain_hooks(theirs, work)()
    return torch.tensor(list(map(difference, found, expected))).max().item()


def generation(ours: LanguageModel, theirs: LanguageModel) -> float:
    """How far a token of a greedy reply falls short of the network's best, at the worst.

    Rounding may break a near tie either way, so the replies themselves cannot be compared.
    """
    asked, gaps = _uneven(ours), []
    for own, reply in zip(asked, engine.generate(ours, asked, max_new_tokens=REPLY), strict=True):
        tokens = list(map(int, reply.split()))
        logits = _logits_for(theirs, own, tokens)
        gaps.append((logits.amax(-1) - logits[range(REPLY), tokens]) / logits.std())
    return torch.cat(gaps).max().item()


def das(ours: LanguageModel, theirs: LanguageModel) -> float:
    """The gradient of the subspace, at the second step."""
    work = subspaces.work(ours, 2)
    _, found = subspaces.train(subspaces.tomutils(ours, work), work)
    return difference(found, subspaces.train(subspaces.plain_hooks(theirs, work), work)[1])


@torch.enable_grad()
def tuning(ours: LanguageModel, theirs: LanguageModel) -> float:
    """LoRA's gradient after one step of AdamW. The adapter stays on the network."""
    config = LoraConfig(r=16, lora_alpha=32, target_modules=r".*\.[qkvo]_proj")
    adapted, asked = get_peft_model(theirs.network, config).eval(), _uneven(ours)
    weights = [weight for weight in adapted.parameters() if weight.requires_grad]
    tuned = LanguageModel(theirs.network, theirs.tokenizer, theirs.name, use_cache=False)

    def by_engine() -> torch.Tensor:
        return -torch.cat(engine.answer_logp(tuned, asked, ["1 2"])).sum()

    by_engine().backward()
    torch.optim.AdamW(weights, 1e-4, weight_decay=0.0, fused=True).step()
    found, expected = (
        torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights)])
        for loss in (by_engine(), -torch.stack([_logp(theirs, own, "1 2") for own in asked]).sum())
    )
    return difference(found, expected)


def checks(precision: str) -> Iterator[tuple[str, Check, float]]:
    yield "scores", scores, 2 * FOR_VALUES  # sixteen scores give only a rough spread
    yield "patches", partial(patches, by_head=False), FOR_VALUES
    yield "head patches", partial(patches, by_head=True), FOR_VALUES
    yield "generation", generation, FOR_CHOICES
    yield "DAS", das, FOR_GRADIENTS
    if precision != "float16":  # in which tomutils never tunes
        yield "tuning step", tuning, FOR_GRADIENTS
