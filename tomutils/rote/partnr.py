"""Logs of an agent that uses tools in a house, of which it has seen only a part."""

import gzip
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import BaseModel, BeforeValidator

from tomutils.errors import TomutilsError
from tomutils.rote import protocols
from tomutils.rote.domains import Setting
from tomutils.rote.episodes import Episode
from tomutils.rote.trajectories import MOST_STEPS, Step
from tomutils.rote.world import Observation
from tomutils.storage.fields import if_missing, validated, wanted
from tomutils.storage.userfiles import decoded, fields_of

SECTIONS = ("furniture", "objects")


def read_graph(text: str) -> dict[str, Any] | str:
    """The furniture of each room, and the place of each object, as the ROTE authors read them.

    Other lines, such as an object's states, are kept as "notes". Text without a "Furniture:" or
    "Objects:" heading is returned as it is.
    """
    graph: dict[str, Any] = {section: {} for section in SECTIONS}
    section, notes = "", []
    for line in filter(None, map(str.strip, text.splitlines())):
        name, colon, listed = (part.strip() for part in line.partition(":"))
        if colon and not listed and name.lower() in SECTIONS:
            section = name.lower()
        elif section and colon and not name.startswith("The following"):
            listed, _, states = listed.partition(". States: ")
            graph[section].setdefault(name, []).extend(filter(None, re.split(r"\s*,\s*", listed)))
            notes += [f"{name}: {states}"] * bool(states)
        elif line != "No objects found yet":
            notes.append(line)
    return graph | ({"notes": notes} if notes else {}) if section else text


MOST_BYTES, LEAST_STEPS = 200_000_000, 3
CLUSTERS = {  # the paper's three names. Its method is unknown, so our first matching pattern wins.
    "interacting with objects": r"\b(clean|wash|wipe|fill|pour|turn|switch|power)",
    "organising items": r"\b(organi[sz]|tidy|arrang|sort|set up|next to|put away)",
    "moving across rooms": "",
}


def _tool(action: Any) -> str:
    name = action[0] if isinstance(action, list) and action else action
    if not (tool := isinstance(name, str) and re.match(r"\s*(\w+)", name)):
        raise ValueError
    return tool[1]


def _tools(listed: Any) -> Any:
    if isinstance(listed, str):
        return re.findall(r"\w+", listed)
    return list(listed) if isinstance(listed, dict) else listed or []


class Record(BaseModel):
    curr_graph: Annotated[str | dict | list, wanted("a scene graph")]
    agent_state: Any
    agent_action: Annotated[str, BeforeValidator(_tool), wanted('like ["Navigate", "sofa", null]')]
    tool_list: Annotated[list[str], BeforeValidator(_tools), wanted("a list of names")] = []
    instruction: Annotated[Any, if_missing("")] = ""


def read_logs(folder: str | Path) -> tuple[list[Episode], list[str]]:
    """The episodes of a folder, and the names of those too short.

    They are its .json and .json.gz files, and each `<episode>/agent_0.json.gz` below it.
    """
    folder = Path(folder).expanduser()
    names = {p.relative_to(folder) for p in (*folder.glob("*"), *folder.glob("**/agent_0.json*"))}
    paths = sorted(
        name
        for name in names
        if name.name.lower().endswith((".json", ".json.gz"))
        and not any(part.startswith(".") for part in name.parts)
        and (folder / name).is_file()
    )
    if not paths:
        raise TomutilsError(
            f"{folder} is not a folder with .json or .json.gz files, or with "
            "<episode>/agent_0.json.gz. Check partnr_dir."
        )
    logs = [log_of(path.as_posix(), _read_json(folder / path)) for path in paths]
    short = [log.name for log in logs if len(log.steps) < LEAST_STEPS]
    return [log for log in logs if log.name not in short], short


def _read_json(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            # A browser may unzip a file, but keep its name.
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            data = (gzip.GzipFile(fileobj=file) if zipped else file).read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise TomutilsError(
                f"{path} holds over {MOST_BYTES:,} bytes. Keep one episode in a file."
            )
        return json.loads(decoded(data, path))
    except json.JSONDecodeError as error:
        raise TomutilsError(
            f"Cannot read {path}: line {error.lineno} is not part of one JSON list ({error.msg})."
        ) from None
    except (OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise TomutilsError(f"Cannot read {path}: {error}.") from None


def log_of(name: str, records: Any) -> Episode:
    """One file's checked records, as an episode that is scored on its second-to-last action.

    Its task is one of the `CLUSTERS`. No method is shown the instruction.
    """
    if not isinstance(records, list) or len(records) > MOST_STEPS:
        raise TomutilsError(f"{name} must hold a JSON list of at most {MOST_STEPS:,} steps.")
    agent = match[1] if (match := re.search(r"agent_(\d+)\.json", name)) else "0"
    checked = [_record(record, agent, f"{name}, step {i}") for i, record in enumerate(records, 1)]
    instruction = str(checked[0].instruction).lower() if checked else ""
    task = next(cluster for cluster, words in CLUSTERS.items() if re.search(words, instruction))
    return Episode(name, task, list(map(_step, checked)), observed=len(checked) - 2, horizon=1)


def _record(record: Any, agent: str, where: str) -> Record:
    """One step's checked record. Any field may be given by agent, as in {"0": ...}."""
    fields = fields_of(record, Record.model_fields, where)
    for name, value in fields.items():
        if not isinstance(value, Mapping):
            continue
        if len(value) == 1 and (name == "agent_action" or str(*value).isdigit()):
            (fields[name],) = value.values()
        elif agent in value and (name != "curr_graph" or isinstance(value[agent], str)):
            fields[name] = value[agent]
    return validated(Record, fields, where)


def _step(record: Record) -> Step:
    graph, tools = record.curr_graph, record.tool_list
    spelling = {tool.casefold(): tool for tool in tools}
    observation = {
        "scene_graph": read_graph(graph) if isinstance(graph, str) else graph,
        "agent_state": record.agent_state,
        "tools": tools,
    }
    tool = record.agent_action
    return {"observation": observation, "action": spelling.get(tool.casefold(), tool)}


_ANY_CASE = """
_act, _tools = act, {tools!r}

def act(tool, *rest):
    _act(_tools.get(str(tool).lower(), tool), *rest)
"""


def setting_of(logs: Sequence[Episode]) -> Setting:
    """The `Setting` for some logs. Its actions are all the tools that they list or use."""
    steps = [step for log in logs for step in log.steps]
    tools = sorted({tool for s in steps for tool in (s["action"], *s["observation"]["tools"])})
    return Setting(
        rules="An agent works in a house, and knows only the part that it has seen. At each step "
        f"it uses one of these tools: {', '.join(tools)}.",
        fields='A script calls act(tool). obs["agent_state"] is always the present status, '
        'obs["scene_graph"] what the agent has seen, and obs["tools"] the tools.',
        names={tool: tool for tool in tools},
        describe=_describe,
        helpers=_ANY_CASE.format(tools={tool.lower(): tool for tool in tools}),
        unpacked=("agent_state", "scene_graph"),
    )


def _describe(observation: Observation, before: Observation | None) -> str:
    """One step as text: the whole graph at first, and then only the parts of it that are new."""
    graph = observation["scene_graph"]
    known = set(facts(before["scene_graph"])) if before else set()
    news = [fact for fact in facts(graph) if fact not in known]
    head = f"It sees: {'; '.join(news)}\n" * bool(news) if before else f"{json.dumps(graph)}\n"
    return f"{head}{json.dumps(observation['agent_state'])} Tool:"


def facts(value: Any, path: str = "") -> list[str]:
    """A scene graph flattened to lines, each with the keys that lead to its value."""
    if isinstance(value, Mapping):
        return [fact for key, part in value.items() for fact in facts(part, f"{path}{key}: ")]
    parts = value if isinstance(value, list) else str(value).splitlines()
    return [f"{path}{part}" for part in parts]


def evaluate(methods: Mapping[str, protocols.Method], logs: Sequence[Episode]) -> pd.DataFrame:
    """A scored row for each method and log. A method sees no state after the scored action."""
    trials = pd.concat(protocols.evaluate(m, logs, label=name) for name, m in methods.items())
    columns = ["method", "episode", "task", "accuracy", "no_program"]
    return trials.loc[trials.protocol == protocols.SINGLE, columns].reset_index(drop=True)
