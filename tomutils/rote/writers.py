"""The paper's proposer: a language model writes Python, which runs only in the sandbox."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from tomutils.engine import LanguageModel, load_model
from tomutils.errors import unknown
from tomutils.models.backends import Backend, LocalBackend, Reply, Request, replies_to, samples
from tomutils.models.endpoint import Endpoint
from tomutils.rote.domains import GRID, Setting, log_setting
from tomutils.rote.programs import ProgramError
from tomutils.rote.sandbox import Sandboxed, Script
from tomutils.rote.trajectories import Step
from tomutils.storage.fields import Count, converted

STRUCTURES = ("light", "moderate", "severe")
OPENING = "```python\n"
# The authors' example resembles one of the ten agents, so ours is from another world.
DEFINITION = """\
Think of the agent as a finite-state machine: a few states, an action for each, and conditions \
for changing state. A washing machine has three: it fills until full, washes for ten ticks, and \
drains until empty. In a script, each state is a line or a loop."""

SUMMARY = "the pattern in its actions, and how it responds to what is in its way"
OUTLINE = (
    "a small finite-state machine that acts like it: each state's action, and when that state ends"
)
TEMPERATURE = 0.8


def program_request(account: str, design: str = "", reasons: bool = False) -> str:
    paragraphs = [
        f"An agent did:\n{account}",
        design and f"Follow this design: {design}",
        "Reason step by step, and end with its script in a fenced block." * reasons,
    ]
    return "\n\n".join(filter(None, paragraphs))


def repair_request(request: str, source: str, error: str) -> str:
    return f"{request}\n\nThis attempt failed.\n{OPENING}{source}\n```\n{error}\nWrite it again."


FENCE = "```"
Trajectories = Sequence[Sequence[Step]]


@dataclass(frozen=True)
class Draft:
    """A program that a model wrote, and how it fared on the trajectory."""

    program: Sandboxed
    first: str  # how the first attempt ended: "runs", or one of `programs.FAILURES`
    last: str  # how the last attempt ended: the repair, if there was one
    cut_off: bool  # whether a limit ended the first reply
    error: str = ""  # what `program` failed with
    matched: float = 0.0  # the share of the steps at which it gives the agent's action


def code_span(reply: str) -> tuple[int, int]:
    """The program's start and end: the last block that defines or calls `act`, or else the first.

    A reply with one fence, at its end, continues a block that the prompt opened.
    """
    if reply.count(FENCE) == 1 and not reply.partition(FENCE)[2].strip():
        return 0, reply.index(FENCE)
    blocks = list(re.finditer(r"```[^\n]*\n(.*?)(?:```|\Z)", reply, re.DOTALL))
    programs = [block for block in blocks if re.search(r"def act\b|(?<!\.)\bact\(|while", block[1])]
    return [*blocks[:1], *programs][-1].span(1) if blocks else (0, len(reply))


def code_logp(reply: Reply) -> float | None:
    """The model's log-probability of the program's tokens alone, or None without token scores."""
    if not reply.tokens:
        return None
    pieces, logps = zip(*reply.tokens, strict=True)
    (start, end), ends = code_span("".join(pieces)), accumulate(map(len, pieces))
    tokens = zip(pieces, logps, ends, strict=True)
    return sum(
        logp
        for piece, logp, token_end in tokens
        if token_end > start and token_end - len(piece) < end
    )


def _has_code(reply: Reply) -> bool:
    return bool(re.search(r"```|\w\(.*\)", reply.text))


@dataclass(frozen=True)
class PythonWriter:
    """A `Proposer` whose model writes Python.

    With `repair`, a program that fails is shown to the model with its error. With `summary` the
    model's own description replaces the account. The `structure` "moderate" explains finite-state
    machines, and "severe" first asks for one in words.
    """

    speaker: Backend
    structure: str = "light"
    summary: bool = False
    repair: bool = True
    max_tokens: int = 2000  # a summary or an outline gets half of this
    reasons: bool = True  # False begins the reply with the code, which spares small models
    setting: Setting = GRID
    about: str = ""  # what the agent of a log is doing. `infer` makes a log's setting from this.

    def __post_init__(self) -> None:
        if self.structure not in STRUCTURES:
            raise unknown("structure", self.structure, STRUCTURES)

    def __call__(self, steps: Sequence[Step], n: int, seed: int) -> list[Sandboxed]:
        return [draft.program for draft in self.drafts([steps], n, seed)[0]]

    def for_log(self, actions: tuple) -> "PythonWriter":
        """The same writer, with prompts about a log that has these actions."""
        return replace(self, setting=log_setting(actions, self.about))

    def drafts(
        self, trajectories: Trajectories, n: int | Sequence[int], seed: int
    ) -> list[list[Draft]]:
        """A list of drafts for each trajectory, written together as that is far quicker.

        `n` is the number for every trajectory, or a number for each.
        """
        counts = [n] * len(trajectories) if isinstance(n, int) else n
        texts = zip(self.requests(trajectories), counts, strict=True)
        first_drafts = self._attempts([[text] * count for text, count in texts], trajectories, seed)
        return self.repaired(first_drafts, trajectories, seed) if self.repair else first_drafts

    def repaired(
        self, drafts: list[list[Draft]], trajectories: Trajectories, seed: int
    ) -> list[list[Draft]]:
        """The same drafts, with a second attempt in place of each program that failed."""
        texts = [
            [repair_request(text, d.program.source, d.error) for d in pool if d.error]
            for text, pool in zip(self.requests(trajectories), drafts, strict=True)
        ]
        retries = map(iter, self._attempts(texts, trajectories, seed))
        return [
            [replace(next(retry), first=d.first, cut_off=d.cut_off) if d.error else d for d in pool]
            for pool, retry in zip(drafts, retries, strict=True)
        ]

    def requests(self, trajectories: Trajectories) -> list[str]:
        """The last message of the prompt for each trajectory's programs."""
        accounts = list(map(self.setting.account, trajectories))
        if self.summary:
            accounts = self._descriptions(accounts, SUMMARY)
        designs = [""] * len(accounts)
        if self.structure == "severe":
            designs = self._descriptions(accounts, OUTLINE)
        pairs = zip(accounts, designs, strict=True)
        return [program_request(*pair, self.reasons) for pair in pairs]

    @property
    def lesson(self) -> tuple[tuple[str, str], ...]:
        """The exchanges that come before each of the `requests`: the task, and worked examples."""
        paragraphs = [
            self.setting.rules,
            self.setting.fields,
            DEFINITION * (self.structure == "moderate"),
            "I will tell you what an agent did. Find its routine, and write the shortest Python "
            "script that would go on as it does, in any situation. Use no comments or imports.",
        ]
        task = "".join(f"{paragraph}\n\n" for paragraph in paragraphs if paragraph)
        return tuple(
            (task * (i == 0) + program_request(account), f"{OPENING}{source}\n```")
            for i, (account, source) in enumerate(self.setting.examples)
        )

    def _descriptions(self, accounts: list[str], topic: str) -> list[str]:
        question = f"In one sentence, describe {topic}."
        texts = [
            f"{self.setting.rules}\n\nWhat the agent did:\n{a}\n\n{question}" for a in accounts
        ]
        requests = [Request(0, text, max_tokens=max(1, self.max_tokens // 2)) for text in texts]
        return [reply.text for reply in replies_to(self.speaker, requests, "Describing")]

    def _attempts(
        self, texts: list[list[str]], trajectories: Trajectories, seed: int
    ) -> list[list[Draft]]:
        lead, until = ("", None) if self.reasons else (OPENING, FENCE)
        template = Request(0, "", lead, (), self.max_tokens, until, TEMPERATURE)
        template = replace(template, readable=_has_code, weighed=True, earlier=self.lesson)
        requests = [request for prompts in texts for request in samples(template, prompts, seed)]
        replies = iter(replies_to(self.speaker, requests, "Writing programs"))
        pairs = zip(texts, trajectories, strict=True)
        return [
            [self._draft_from(next(replies), steps) for _ in prompts] for prompts, steps in pairs
        ]

    def _draft_from(self, reply: Reply, steps: Sequence[Step]) -> Draft:
        source, names = reply.text[slice(*code_span(reply.text))].strip("\n"), self.setting.names
        actions, logp = tuple(names), code_logp(reply)
        if re.search(r"^class FSMAgent", source, re.MULTILINE):  # the paper's form
            program = Sandboxed(source, actions, logp=logp)
        else:
            helpers, unpacked = self.setting.helpers, self.setting.unpacked
            program = Script(source, actions, helpers, (*names.values(),), unpacked, logp=logp)
        try:
            predicted, _ = program.run([step["observation"] for step in steps])
        except ProgramError as error:
            return Draft(program, error.kind, error.kind, reply.cut_off, str(error))
        hits = sum(action == step["action"] for action, step in zip(predicted, steps, strict=True))
        return Draft(program, "runs", "runs", reply.cut_off, matched=hits / len(steps))


def writer(
    model: str | LanguageModel, base_url: str = "", *, about: str = "", max_tokens: int = 200
) -> PythonWriter:
    """A proposer for `infer`: a local model, or the one of that name at an endpoint."""
    backend: Backend
    if base_url:
        backend = Endpoint(base_url, model if isinstance(model, str) else model.name)
    else:
        backend = LocalBackend(model if isinstance(model, LanguageModel) else load_model(model))
    token_limit = converted(Count, max_tokens, "max_tokens")
    return PythonWriter(backend, repair=False, max_tokens=token_limit, reasons=False, about=about)
