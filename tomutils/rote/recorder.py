"""A notebook widget that records a person's play, and the reader of what it saves."""

import json
import random
import re
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from pathlib import Path

import ipywidgets as widgets

from tomutils.errors import TomutilsError
from tomutils.rote.episodes import HORIZON, OBSERVED, Episode
from tomutils.rote.render import encoded, picture
from tomutils.rote.trajectories import FORMAT, Step, read_trajectories
from tomutils.rote.world import DOWN, INTERACT, LEFT, NAMES, RIGHT, STAY, UP, World, draw_world
from tomutils.storage.files import write_together, writing_to

STEPS = 30
TASKS = {  # the paper's ten, in our words
    "block cycle": "Visit blocks 0, 1 and 2 in turn, again and again.",
    "clockwise": "Go to the outer wall, and follow it clockwise.",
    "counter-clockwise": "Go to the outer wall, and follow it counter-clockwise.",
    "left-right": "Walk left and right, turning at walls.",
    "pair blue": "Put the two blue blocks side by side.",
    "pink to corner": "Carry the pink block to a corner.",
    "L shape": "Go down to a wall, right to a wall, and back the same way, again and again.",
    "green to corner": "Carry the green blocks to the top left corner.",
    "snake": "Sweep the rows one after another, like a snake.",
    "up-down": "Walk up and down, turning at walls.",
}


@dataclass
class _Play:
    task: str
    path: Path
    start: World
    steps: list[Step]

    @property
    def world(self) -> World:
        if not self.steps:
            return self.start
        return World.seen_in(self.steps[-1]["observation"]).after(self.steps[-1]["action"])


class Recorder(widgets.HBox):
    """A widget in which a person plays the ten tasks, in a random order.

    Each move is saved at once, in a file for each task. Play goes on from what is in `folder`.
    Once all ten tasks are there, a further round begins.
    """

    def __init__(self, folder: str | Path, seed: int | None = None) -> None:
        self.folder, rng = Path(folder).expanduser(), random.Random(seed)
        earlier = list(_recorded(self.folder))
        finished = Counter(play.task for play in earlier if len(play.steps) >= STEPS)
        remaining = [
            task for task in TASKS if finished[task] == min(finished[name] for name in TASKS)
        ]
        begun = {
            play.task: play
            for play in earlier
            if len(play.steps) < STEPS and play.task in remaining
        }
        self._plays, self._done = list(begun.values()), list[_Play]()
        for task in rng.sample(remaining, len(remaining)):
            name = re.sub(r"\W", "_", task) + f"_{uuid.uuid4().hex[:8]}.jsonl"
            new_play = _Play(task, self.folder / name, draw_world(rng, blocks=7, walls=3), [])
            self._plays += [new_play] * (task not in begun)
        self.text, self.view = widgets.HTML(), widgets.Image(format="png", width=280, height=280)
        self.buttons = {
            a: widgets.Button(description=NAMES[a]) for a in (STAY, UP, INTERACT, LEFT, DOWN, RIGHT)
        }
        for action, button in self.buttons.items():
            button.layout.width = "90px"
            button.on_click(lambda _, action=action: self.play(action))
        layout = widgets.Layout(grid_template_columns="repeat(3, 94px)")
        pad = widgets.GridBox(list(self.buttons.values()), layout=layout)
        self.back = widgets.Button(description="undo")
        self.back.on_click(lambda _: self.undo())
        # The text varies in length, so it stands where it cannot push a button away.
        board = widgets.VBox([self.view, pad, self.back], layout={"flex": "0 0 300px"})
        super().__init__([board, self.text])
        self._show()

    def play(self, action: int) -> None:
        if not self._plays:
            return
        current = self._plays[0]
        if self._try_save(
            current,
            [*current.steps, {"observation": current.world.observation(), "action": action}],
        ):
            if len(current.steps) == STEPS:
                self._done.append(self._plays.pop(0))
            self._show()

    def undo(self) -> None:
        """Take back the last move, as when a click was made while the kernel was busy."""
        if self._plays and self._plays[0].steps:
            if self._try_save(self._plays[0], self._plays[0].steps[:-1]):
                self._show()
        elif self._done and self._try_save(self._done[-1], self._done[-1].steps[:-1]):
            self._plays.insert(0, self._done.pop())
            self._show()

    def _try_save(self, play: _Play, steps: list[Step]) -> bool:
        lines = (json.dumps({"format": FORMAT, "task": play.task, **step}) for step in steps)
        try:
            if steps:
                text = "".join(f"{line}\n" for line in lines)
                write_together({play.path: text.encode()}, "play_dir")
            else:
                with writing_to(self.folder, "play_dir"):
                    play.path.unlink(missing_ok=True)
        except TomutilsError as error:  # raised from a button, it would reach only the log
            self.text.value = escape(f"That move was not saved. {error}")
            return False
        play.steps = steps
        return True

    def _show(self) -> None:
        for button in self.buttons.values():
            button.disabled = not self._plays
        if not self._plays:
            self.text.value = escape(f"All ten tasks are saved in {self.folder}. Thank you.")
            return
        current, world = self._plays[0], self._plays[0].world
        is_next = bool(self._done) and not current.steps
        load = f" You carry block {world.carried}." if world.carried >= 0 else ""
        self.text.value = (
            f"{'That task is finished. Next:<br>' * is_next}<b>{TASKS[current.task]}</b><br>"
            f"Task {len(TASKS) - len(self._plays) + 1} of {len(TASKS)}, "
            f"move {len(current.steps) + 1} of {STEPS}.{load}<br>"
            f"Each move is saved in {escape(str(current.path.absolute()))}"
        )
        step: Step = {"observation": world.observation(), "action": STAY}
        self.view.value = encoded(picture([step], cell=40, path=False))


def _recorded(folder: Path) -> Iterator[_Play]:
    """The plays that a recorder saved, oldest first. No other file is ever written to."""
    paths = (p for p in folder.glob("*.jsonl") if re.fullmatch(r"\w+_[0-9a-f]{8}", p.stem))
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
        with suppress(TomutilsError):  # `read_play` reports it
            (_, task, steps), *others = read_trajectories(path)
            if task in TASKS and not others:
                yield _Play(task, path, World.seen_in(steps[0]["observation"]), steps)


def read_play(folder: str | Path, must_exist: bool = True) -> tuple[list[Episode], list[str]]:
    """The episodes in a folder's .jsonl files, and the names of those too short to score."""
    folder = Path(folder).expanduser()
    if must_exist and not folder.is_dir():
        raise TomutilsError(f"{folder} is not a folder. Set play_dir to one with .jsonl files.")
    episodes, short = [], []
    for path in sorted(p for p in folder.glob("[!.]*") if p.suffix.lower() == ".jsonl"):
        for number, (_, task, steps) in enumerate(read_trajectories(path), 1):
            later = f", episode {number}" * (number > 1)
            if len(steps) < OBSERVED + HORIZON:
                short.append(path.name + later)
            else:
                episodes.append(Episode(path.stem + later, task, steps))
    return episodes, short
