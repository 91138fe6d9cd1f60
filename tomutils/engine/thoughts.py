"""Tell what a reasoning model says from what it only thinks."""

import re
from collections.abc import Iterable

# How a thought begins and ends.
MARKUP = {
    "<think>": "</think>",  # DeepSeek, Qwen, GLM, Phi and most others
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "[THINK]": "[/THINK]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|open|>think<|sep|>": "<|close|>think<|sep|>",  # Kimi K3
    "<seed:think>": "</seed:think>",
    "<|START_THINKING|>": "<|END_THINKING|>",  # Cohere
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<unused94>thought": "<unused95>",  # MedGemma
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "Here is my thought process:": "Here is my response:",  # Granite
    "<|channel|>analysis": "<|channel|>final",  # gpt-oss
    "<|channel|>commentary": "<|channel|>final",
}
HARMONY_TURN, HARMONY_ANSWER = "<|start|>assistant", "<|channel|>final<|message|>"


def _any_of(marks: Iterable[str]) -> str:
    return f"(?i:{'|'.join(map(re.escape, marks))})"


ENDED = _any_of(MARKUP.values())
# The alternatives are what remains of gpt-oss's channels where a server drops special tokens.
_OPENS = re.compile(rf"{_any_of(MARKUP)}|\A\s*(?:assistant ?)?(?:analysis|commentary)(?! [a-z])")
_CLOSES = re.compile(rf"{ENDED}|assistant ?final|\A\s*final(?=[A-Z*])")
_SPECIAL = re.compile(
    r"<\|(?:open|close)\|>\w+<\|sep\|>|<\|constrain\|>\w+|<\|start\|>assistant"
    r"|<[|｜][\w▁]+[|｜]>|<(?:end_of_turn|turn\||/s|/?response)>"  # noqa: RUF001
)


def spoken(written: str) -> str:
    """A reply without its thoughts and special tokens. A thought that never ends says nothing."""
    first, *later = _CLOSES.split(written)
    if written.startswith("thought\n") and not later:  # Gemma's, with no token to mark its end
        answer = re.search(r"(?:Answer:.*|(?<=\Athought\n)\S+)\s*\Z", written)
        return answer[0].strip() if answer else ""
    before, *thought = _OPENS.split(first)
    before = before if thought or not later else ""  # a template may have opened the thought
    after = _OPENS.split(later[-1])[0] if later else ""
    return _SPECIAL.sub("", after).strip() or _SPECIAL.sub("", before).strip()


def has_ended(written: str) -> bool:
    """Whether a reply shows the end of a thought."""
    return bool(_CLOSES.search(written))


def opened(prompt: str) -> str:
    """The mark with which a chat template has itself begun a thought, or "" if it has not."""
    match = re.search(rf"({_any_of(MARKUP)})(?:<\|message\|>)?\s*\Z", prompt[-100:])
    return match[1] if match and match[1] in MARKUP else ""


def skipping(prompt: str) -> str:
    """The text that must follow a chat prompt for the model to answer at once, without thinking."""
    if prompt.endswith(HARMONY_TURN):
        return HARMONY_ANSWER
    ending = MARKUP.get(opened(prompt), "")
    return f"<|end|>{HARMONY_TURN}{HARMONY_ANSWER}" if ending == "<|channel|>final" else ending


def closing(written: str) -> str:
    """The text that must follow a thought, finished or not, for the answer to come next."""
    if written.endswith("<|channel|>final"):
        return "<|message|>"
    begun = None if has_ended(written) else re.search(_any_of(MARKUP), written)
    return f"\n{skipping(begun[0])}\n" if begun else "\n"
