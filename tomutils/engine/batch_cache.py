"""The KV cache of a batch of replies. All replies to one prompt share its keys and values."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface

from tomutils.engine.attention import attending, widened
from tomutils.engine.model import LanguageModel

IMPLEMENTATION = "tomutils_batch"
ROW_MULTIPLE = 16  # 16-bit products on a CPU compile a kernel for each new batch size

Context = Sequence[Sequence[torch.Tensor]]  # each layer's keys and values: (position, head, d_head)


class BatchCache:
    """A KV cache in which reply `i` follows `contexts[prompt_of[i]]`, for at most `room` tokens.

    Each reply has a place: its prompt, and a slot among that prompt's replies. Replies that
    are alike so far pass through the network as one row.
    """

    def __init__(
        self, model: LanguageModel, contexts: Sequence[Context], prompt_of: Sequence[int], room: int
    ) -> None:
        self.model, self.written, self.layer = model, 0, 0
        self.eager = model.config._attn_implementation == "eager"
        self.lengths = torch.tensor([len(context[0][0]) for context in contexts])
        self.place, taken = dict[int, tuple[int, int]](), Counter[int]()
        for row, prompt in enumerate(prompt_of):
            self.place[row] = prompt, taken[prompt]
            taken[prompt] += 1
        self.kin = dict(enumerate(prompt_of))  # equal for replies that are alike so far
        self.shared = []  # by layer: (key or value, prompt, head, position, d_head)
        self.replies = []  # by layer: (key or value, prompt, head, slot, token, d_head)
        for layer in zip(*contexts, strict=True):
            padded = [
                pad_sequence(list(tensors), batch_first=True)
                for tensors in zip(*layer, strict=True)
            ]
            shared = widened(torch.stack([tensors.transpose(1, 2) for tensors in padded]))
            self.shared.append(shared)
            *outer, _, width = shared.shape
            self.replies.append(shared.new_empty(*outer, max(taken.values()), room, width))

    @torch.no_grad()
    def step(self, tokens: dict[int, int]) -> torch.Tensor:
        """Take the new token of each reply that goes on, and give those replies' next logits."""
        self._drop_finished(rows := list(tokens))
        self.at = torch.tensor([self.place[row] for row in rows]).unbind(dim=1)
        padding = torch.arange(self.shared[0].shape[3]) >= self.lengths[:, None]
        self.padding = padding[:, None, None, None].to(self.model.device)
        numbers: dict[tuple[int, int], int] = {}
        self.kin = {r: numbers.setdefault((self.kin[r], tokens[r]), len(numbers)) for r in rows}
        self.computed_as = list(self.kin.values())
        self.computed = [self.computed_as.index(number) for number in range(len(numbers))]
        rows = [rows[i] for i in self.computed]
        if len(rows) > ROW_MULTIPLE and self.model.dtype_name != "fp16-weights":
            rows += rows[:1] * (-len(rows) % ROW_MULTIPLE)
        ids = torch.tensor([[tokens[row]] for row in rows], device=self.model.device)
        positions = self.lengths[[self.place[row][0] for row in rows], None] + self.written
        self.layer = 0
        with attending(self.model, IMPLEMENTATION):
            logits = self.model._network(
                input_ids=ids,
                position_ids=positions.to(ids.device),
                use_cache=False,
                batch_cache=self,
            ).logits
        self.written += 1
        return logits[self.computed_as, -1]

    def _drop_finished(self, rows: list[int]) -> None:
        """Drop finished prompts once a quarter are done, as copying costs as much as a step."""
        live = sorted({self.place[row][0] for row in rows})
        if len(live) <= 0.75 * len(self.lengths):
            self.place = {r: (live.index(self.place[r][0]), self.place[r][1]) for r in rows}
            self.lengths = self.lengths[live]
            for layer, (prompt_kv, reply_kv) in enumerate(
                zip(self.shared, self.replies, strict=True)
            ):
                self.shared[layer], self.replies[layer] = prompt_kv[:, live], reply_kv[:, live]

    def attend(
        self, qkv: Sequence[torch.Tensor], scaling: float | None, softcap: float | None
    ) -> torch.Tensor:
        """The next layer's attention output, from inputs shaped (row, head, d_head).

        One product serves all queries on a prompt.
        """
        prompt_kv, reply_kv = (
            self.shared[self.layer],
            self.replies[self.layer][..., : self.written + 1, :],
        )
        self.layer += 1
        _, n_prompts, n_heads, n_slots, _, width = reply_kv.shape
        prompt, slot = self.at

        def placed(rows: torch.Tensor) -> torch.Tensor:
            """`rows` laid out as (prompt, key head, slot, head of the group, d_head)."""
            rows = rows[self.computed_as].unflatten(1, (n_heads, -1)).to(prompt_kv.dtype)
            grid = prompt_kv.new_zeros(n_prompts, n_heads, n_slots, *rows.shape[2:])
            grid[prompt, :, slot] = rows
            return grid

        query, key, value = map(placed, qkv)
        # Scores are in float32, as in SDPA: Qwen2's are too large for 16 bits to tell apart.
        query = query.float() * (width**-0.5 if scaling is None else scaling)
        reply_kv[0, ..., -1:, :], reply_kv[1, ..., -1:, :] = key, value
        on_prompt = (query.flatten(2, 3) @ prompt_kv[0].float().mT).unflatten(2, (n_slots, -1))
        scores = torch.cat([on_prompt, query @ reply_kv[0].float().mT], dim=-1)
        if softcap:
            scores = softcap * torch.tanh(scores / softcap)
        scores[..., : prompt_kv.shape[3]].masked_fill_(self.padding.to(scores.device), -torch.inf)
        weights = scores.softmax(dim=-1).to(prompt_kv.dtype)
        on_prompt, on_reply = weights.split([prompt_kv.shape[3], self.written + 1], dim=-1)
        mixed = (on_prompt.flatten(2, 3) @ prompt_kv[1]).view_as(query) + on_reply @ reply_kv[1]
        output = torch.zeros_like(qkv[0])
        output[: len(self.computed)] = mixed[prompt, :, slot][self.computed].flatten(1, 2)
        return output


def _attention(
    module: Any, *qkv_mask: torch.Tensor, batch_cache: BatchCache, **options: Any
) -> tuple[torch.Tensor, None]:
    qkv = [part.squeeze(2) for part in qkv_mask[:3]]
    # As in transformers, the cap applies only to a model that was loaded with eager attention.
    softcap = options.get("softcap") if batch_cache.eager else None
    return batch_cache.attend(qkv, options.get("scaling"), softcap)[:, None], None


AttentionInterface.register(IMPLEMENTATION, _attention)
