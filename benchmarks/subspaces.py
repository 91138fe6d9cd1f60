"""DAS at a last-token site, in one loop that every tool shares.

The engine is called as `tomutils.ood.das` calls it. A QR decomposition takes the place
of pyvene's layer, so that this needs neither pyvene nor the paper's libraries.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NamedTuple

import torch
from transformers import DynamicCache

from benchmarks import random_models
from benchmarks.tools import Timed, bridge_of, ids_of, part_of, twin_of
from tomutils import engine
from tomutils.engine import LanguageModel, Prompt

# As in the workload das_training.
PROMPTS, TOKENS, STEPS, BATCH, DIMENSION, DEPTH, RATE = 32, 42, 40, 16, 4, 18 / 32, 1e-4


class Work(NamedTuple):
    prompts: list[Prompt]
    layer: int
    steps: list[torch.Tensor]  # each shaped (2, pair): which prompts are the bases, and the sources


class Access(NamedTuple):
    """What DAS needs of a tool. A source's label is its first token."""

    vectors: torch.Tensor  # each prompt's last residual at the site
    logp: Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]  # bases, new, labels


Tool = Callable[[], AbstractContextManager[Access]]


def work(model: LanguageModel, n_steps: int) -> Work:
    rng, layer = random.Random(0), int(DEPTH * model.n_layers)
    steps = [[rng.sample(range(PROMPTS), 2) for _ in range(BATCH)] for _ in range(n_steps)]
    prompts = random_models.prompts(model, PROMPTS, TOKENS)
    return Work(prompts, layer, [torch.tensor(step).T for step in steps])


@torch.enable_grad()
def train(tool: Tool, work: Work) -> tuple[torch.Tensor, torch.Tensor]:
    """The loss at each step, and the last step's gradient."""
    labels, losses = torch.tensor([prompt.ids[0] for prompt in work.prompts]), []
    with tool() as (vectors, logp):
        free = torch.randn(vectors.shape[1], DIMENSION, generator=torch.Generator().manual_seed(0))
        optimizer = torch.optim.AdamW([free.requires_grad_()], RATE, weight_decay=0.0)
        for bases, sources in work.steps:
            basis = torch.linalg.qr(free).Q
            new = vectors[bases] + (vectors[sources] - vectors[bases]) @ basis @ basis.T
            loss = -logp(bases, new, labels[sources]).sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item() / BATCH)
    assert free.grad is not None
    return torch.tensor(losses), free.grad


def tomutils(model: LanguageModel, work: Work) -> Tool:
    def logp(bases: torch.Tensor, new: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        runs = [
            engine.Run(work.prompts[base], [engine.Patch(work.layer, -1, vector)])
            for base, vector in zip(bases.tolist(), new, strict=True)
        ]
        return torch.cat(engine.answer_logp(model, runs, [[str(i)] for i in labels.tolist()]))

    @contextmanager
    def tool() -> Iterator[Access]:
        with engine.holding(model, work.prompts):
            seen = engine.capture(model, work.prompts, layers=work.layer, positions=-1)
            yield Access(torch.cat(seen)[:, 0].float(), logp)

    return tool


def _peer(model: LanguageModel, work: Work, forward: Callable, cached: bool = False) -> Tool:
    """`forward(ids, edit, **options)` gives logits, with the block's output put through `edit`.

    Each source runs once. With `cached`, so do all but the last token of each base.
    """
    ids = ids_of(model, work.prompts)

    @contextmanager
    def tool() -> Iterator[Access]:
        seen, options = [], {"logits_to_keep": 1, "use_cache": cached}
        past = DynamicCache(config=model.config) if cached else None

        def note(hidden: torch.Tensor) -> torch.Tensor:
            seen.append(hidden[:, -1].float().cpu())
            return hidden

        def logp(bases: torch.Tensor, new: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            def edit(hidden: torch.Tensor) -> torch.Tensor:
                return torch.cat([hidden[:, :-1], new.to(hidden)[:, None]], 1)

            start = (ids.shape[1] - 1) * cached
            context = {"past_key_values": part_of(past, bases, start)} if cached else {}
            logits = forward(ids[bases, start:], edit, **options, **context)
            return logits[:, -1].float().log_softmax(-1)[range(len(labels)), labels]

        with torch.no_grad():
            forward(ids, note, **options, **{"past_key_values": past} if cached else {})
        yield Access(seen[0], logp)

    return tool


def plain_hooks(model: LanguageModel, work: Work, cached: bool = False) -> Tool:
    def forward(ids: torch.Tensor, edit: Callable, **options: object) -> torch.Tensor:
        with model.blocks[work.layer].register_forward_hook(lambda _, __, out: edit(out)):
            return model.network(ids, **options).logits

    return _peer(model, work, forward, cached)


def with_transformer_lens(model: LanguageModel, work: Work) -> Tool:
    bridge, site = bridge_of(model), f"blocks.{work.layer}.hook_out"

    def forward(ids: torch.Tensor, edit: Callable, **options: object) -> torch.Tensor:
        hooks = [(site, lambda hidden, hook: edit(hidden))]
        return bridge.run_with_hooks(ids, fwd_hooks=hooks, **options)

    return _peer(model, work, forward)


def with_nnsight(model: LanguageModel, work: Work) -> Tool:
    import nnsight

    wrapped = nnsight.NNsight(twin_of(model))
    block = wrapped.model.layers[work.layer]

    def forward(ids: torch.Tensor, edit: Callable, **options: object) -> torch.Tensor:
        with wrapped.trace(ids, **options):
            block.output = edit(block.output)
            logits = nnsight.save(wrapped.lm_head.output)
        return logits

    return _peer(model, work, forward)


def _timed(prepare: Callable[..., Tool], model: LanguageModel, work: Work) -> Timed:
    tool = prepare(model, work)
    return lambda: train(tool, work)[0]


TOOLS: dict[str, Callable[[LanguageModel, Work], Timed]] = {
    "tomutils": partial(_timed, tomutils),
    "plain hooks": partial(_timed, plain_hooks),
    "TransformerLens": partial(_timed, with_transformer_lens),
    "nnsight": partial(_timed, with_nnsight),
    "hooks with a hand-built KV cache": partial(_timed, partial(plain_hooks, cached=True)),
}
