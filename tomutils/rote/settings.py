"""The parameters of notebooks 05 and 05a. Four values are those at quick, cpu, gpu and paper."""

from pathlib import Path
from typing import Annotated, ClassVar

from tomutils.settings import BaseSettings, setting
from tomutils.settings.kinds import (
    Count,
    CountOrZero,
    Flag,
    Model,
    Models,
    PathOrNone,
    Several,
    Url,
    whole,
)
from tomutils.storage.keeping import usual_folder


class Settings(BaseSettings):
    stored_under = "rote"
    taken_by: ClassVar = {
        "05": "trajectories base_url thinking_tokens paper_format episodes model_episodes "
        "timed_episodes written_programs program_tokens tuned_base tune_steps programs "
        "goals cloning_episodes cloning_steps",
        "05a": "base_url thinking_tokens paper_format other_models ablation_episodes "
        "written_programs program_tokens tuned_base tune_steps programs play_dir "
        "partnr_dir episodes matches goals cloning_episodes cloning_steps",
    }

    model: Model = setting(
        "writes Python, runs the baselines: a Hugging Face id, a folder or a served name",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "HuggingFaceTB/SmolLM3-3B",
        "HuggingFaceTB/SmolLM3-3B",
        "deepseek-ai/DeepSeek-Coder-V2-Lite-Instruct",
    )
    trajectories: PathOrNone = setting("a file or folder of your own: see docs/own-data.md", None)
    play_dir: PathOrNone = setting('recorded play; by default the folder "play" in out_dir', None)
    partnr_dir: PathOrNone = setting("a folder of Partnr logs, one .json.gz for each episode", None)
    base_url: Url = setting(
        "an OpenAI-compatible endpoint that serves `model`: see docs/replies.md", None
    )
    thinking_tokens: CountOrZero = setting("room for `model` to think before each written reply", 0)
    paper_format: Flag = setting(
        "True asks for reasoning before each program", False, False, False, True
    )
    other_models: Models = setting(
        "more local models that write Python",
        [],
        ["HuggingFaceTB/SmolLM2-360M-Instruct"],
        ["HuggingFaceTB/SmolLM2-360M-Instruct"],
        ["meta-llama/Llama-3.1-8B-Instruct", "deepseek-ai/DeepSeek-V2-Lite"],
    )
    episodes: Several = setting("episodes for the comparisons that need no model", 10, 50, 100, 100)
    model_episodes: Several = setting(
        "test episodes in notebook 05; multiples of 18 take the agents equally", 2, 36, 72, 108
    )
    ablation_episodes: Several = setting(
        "episodes for the ablations, and for a model in the household", 2, 10, 20, 100
    )
    matches: Several = setting(
        "matches of a person against a bot, for the methods with a model", 2, 14, 49, 147
    )
    timed_episodes: Count = setting("episodes on which prediction is timed", 1, 4, 4, 10)
    written_programs: Annotated[int, whole(1, 1000)] = setting(
        "Python programs for each episode", 1, 10, 10, 30
    )
    program_tokens: Count = setting("the longest Python program", 24, 200, 800, 2000)
    tuned_base: Model = setting(
        "the small model that writes in the grammar",
        "HuggingFaceTB/SmolLM2-135M",
        "HuggingFaceTB/SmolLM2-135M",
        "HuggingFaceTB/SmolLM2-360M",
        "HuggingFaceTB/SmolLM2-360M",
    )
    tune_steps: Count = setting("batches of 8 that tune it", 3, 120, 1000, 1000)
    programs: Annotated[int, whole(1, 1000)] = setting(
        "programs for each episode, from each proposer that uses the grammar", 4, 10, 30, 30
    )
    goals: Count = setting("minds proposed by the AutoToM-style baseline", 2, 2, 4, 4)
    cloning_episodes: Count = setting(
        "episodes that train behaviour cloning, for every ten agents", 50, 800, 800, 800
    )
    cloning_steps: Count = setting("steps of that training", 100, 5000, 5000, 5000)

    @property
    def play_folder(self) -> Path:
        """The folder of recorded play. A run diverted to, say, runs/quick-2 keeps the usual one."""
        return Path(self.play_dir or usual_folder(self.out_dir) / "play").expanduser()
