"""The parameters of notebook 06. Four defaults are for quick, cpu, gpu and paper."""

from typing import Annotated, ClassVar

from tomutils.settings import BaseSettings, setting
from tomutils.settings.kinds import (
    Count,
    CountOrZero,
    Flag,
    Model,
    Models,
    Several,
    whole,
)

FIVE = [
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "HuggingFaceTB/SmolLM3-3B",
    "ibm-granite/granite-3.3-2b-instruct",
    "allenai/OLMo-2-0425-1B-Instruct",
]


class Settings(BaseSettings):
    stored_under = "synthesis"
    taken_by: ClassVar = {
        "06": "shots tuned_base tune_steps n_questions n_pairs n_bases tabular_episodes "
        "episodes short_episodes model_rounds card_questions model_episodes "
        "written_programs program_tokens paper_format copying_models n_patterns planted_games",
    }
    model_free = ("tabular_episodes", "episodes")

    model: Model = setting(
        "the pretrained subject: a Hugging Face id or a folder",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "HuggingFaceTB/SmolLM3-3B",
        "meta-llama/Meta-Llama-3-70B-Instruct",
    )
    copying_models: Models = setting(
        "the players in the experiments on copying, beside `model`", [], FIVE, FIVE, []
    )
    n_patterns: Annotated[int, whole(1, 3)] = setting(
        "patterns of moves that are crossed, with nine games for each pair of them", 2, 3, 3, 3
    )
    planted_games: Several = setting("games with planted moves, for each player", 6, 18, 60, 60)
    shots: CountOrZero = setting("examples in the pretrained subject's prompt", 6, 6, 6, 0)
    tuned_base: Model = setting(
        "the small model that is tuned on CausalToM, as in notebook 01",
        "HuggingFaceTB/SmolLM2-135M",
    )
    tune_steps: Count = setting("steps of that tuning", 80, 120, 120, 120)
    n_questions: Count = setting("belief questions under each shift", 16, 64, 400, 1000)
    n_pairs: Count = setting(
        "pairs that test a patch, and as many that locate the pointer", 4, 16, 80, 80
    )
    n_bases: Several = setting("stories into which each pointer is moved", 2, 4, 16, 16)
    tabular_episodes: Several = setting(
        "episodes of each of the paper's games and partners, without a model", 12, 60, 600, 600
    )
    episodes: Several = setting(
        "episodes against each further partner, without a model", 2, 10, 30, 30
    )
    short_episodes: Several = setting("episodes with a language model", 2, 3, 6, 30)
    model_rounds: Several = setting(
        "the length of an episode with a language model", 2, 12, 100, 100
    )
    card_questions: Count = setting("household questions on the report card", 2, 14, 140, 600)
    model_episodes: Several = setting("grid agents on the report card", 2, 4, 50, 100)
    written_programs: Annotated[int, whole(1, 1000)] = setting(
        "Python programs for each grid agent", 1, 1, 10, 30
    )
    program_tokens: Count = setting("the longest Python program", 8, 160, 800, 2000)
    paper_format: Flag = setting(
        "True gives the report card the papers' long prompts", False, False, False, True
    )
