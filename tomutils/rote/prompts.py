"""The requests for programs. No prompt holds the script of an agent that is tested."""

from tomutils.rote.domains import GRID, Setting

__all__ = ["DEFINITION", "GRID", "STRUCTURES", "Setting"]

STRUCTURES = ("light", "moderate", "severe")
OPENING = "```python\n"
# The authors' example resembles one of the ten agents, so ours is from another world.
DEFINITION = """\
Think of the agent as a finite-state machine: a few states, an action for each, and conditions \
for changing state. A washing machine has three: it fills until full, washes for ten ticks, and \
drains until empty. In a script, each state is a line or a loop."""


def summary_request(setting: Setting, account: str) -> str:
    return (
        f"{setting.rules}\n\nWhat the agent did:\n{account}\n\nIn one sentence, describe the "
        "pattern in its actions, and how it responds to what is in its way."
    )


def outline_request(setting: Setting, account: str) -> str:
    return (
        f"{setting.rules}\n\nWhat the agent did:\n{account}\n\nIn one sentence, describe a small "
        "finite-state machine that acts like it: each state's action, and when that state ends."
    )


def lesson(setting: Setting, structure: str) -> tuple[tuple[str, str], ...]:
    """The exchanges that come before each request for a script: the task, and worked examples."""
    paragraphs = [
        setting.rules,
        setting.fields,
        DEFINITION * (structure == "moderate"),
        "I will tell you what an agent did. Find its routine, and write the shortest Python script "
        "that would go on as it does, in any situation. Use no comments or imports.",
    ]
    task = "".join(f"{paragraph}\n\n" for paragraph in paragraphs if paragraph)
    return tuple(
        (task * (i == 0) + program_request(told), f"{OPENING}{source}\n```")
        for i, (told, source) in enumerate(setting.examples)
    )


def program_request(account: str, design: str = "", reasons: bool = False) -> str:
    paragraphs = [
        f"An agent did:\n{account}",
        design and f"Follow this design: {design}",
        "Reason step by step, and end with its script in a fenced block." * reasons,
    ]
    return "\n\n".join(filter(None, paragraphs))


def repair_request(request: str, source: str, error: str) -> str:
    return f"{request}\n\nThis attempt failed.\n{OPENING}{source}\n```\n{error}\nWrite it again."
