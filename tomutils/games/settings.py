"""The parameters of notebooks 04 and 04a. Four defaults are for quick, cpu, gpu and paper."""

from typing import Annotated, ClassVar

from tomutils.settings import BaseSettings, setting
from tomutils.settings.kinds import (
    Count,
    CountOrZero,
    Model,
    ModelOrNone,
    Models,
    PathOrNone,
    Several,
    Url,
    whole,
)


class Settings(BaseSettings):
    stored_under = "games"
    taken_by: ClassVar = {
        "04": "games_file base_url thinking_tokens window other_models rounds most_rounds "
        "rps_episodes short_episodes episodes tabular_episodes answer_rounds "
        "thought_rounds thought_tokens reasoning_model reasoning_tokens reasoning_points "
        "acting_models histories",
        "04a": "base_url thinking_tokens window other_models rounds rps_episodes short_episodes "
        "long_model long_rounds long_window curriculum_rounds bot_rounds tuned_base "
        "tune_steps train_rounds tuning_seeds people_matches",
    }
    model_free = ("tabular_episodes",)

    model: Model = setting(
        "the player: a Hugging Face id, a folder, or a name at base_url",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "HuggingFaceTB/SmolLM3-3B",
        "mistralai/Mixtral-8x7B-Instruct-v0.1",
    )
    games_file: PathOrNone = setting(
        "your own payoff matrices, in place of the paper's: see docs/own-data.md", None
    )
    base_url: Url = setting(
        "an OpenAI-compatible endpoint that serves `model`: see docs/replies.md", None
    )
    thinking_tokens: CountOrZero = setting("room for `model` to think before each written reply", 0)
    window: CountOrZero = setting("the most rounds of history shown; 0 shows all", 0)
    other_models: Models = setting(
        "more local models, for rock-paper-scissors",
        ["HuggingFaceTB/SmolLM2-360M-Instruct"],
        ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"],
        [
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            "HuggingFaceTB/SmolLM2-360M-Instruct",
            "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        ],
        [
            "meta-llama/Llama-2-13b-hf",
            "meta-llama/Llama-2-70b-hf",
            "meta-llama/Llama-2-70b-chat-hf",
        ],
    )
    rounds: Several = setting("the length of an episode", 16, 100, 100, 100)
    most_rounds: CountOrZero = setting(
        "a cap on `rounds` where every game is played; 0 sets none", 0, 40, 0, 0
    )
    episodes: Several = setting("episodes of each game and partner", 3, 16, 24, 30)
    rps_episodes: Several = setting(
        "episodes for each model at rock-paper-scissors", 3, 18, 30, 100
    )
    short_episodes: Several = setting(
        "episodes of each game and partner, in the costly experiments", 2, 6, 6, 30
    )
    tabular_episodes: Several = setting(
        "episodes for the check against the published regrets", 60, 600, 3000, 3000
    )
    answer_rounds: Count = setting(
        "rounds for the strategies that write an answer", 2, 15, 100, 100
    )
    thought_rounds: Count = setting(
        "rounds for those that first write a note, and for `reasoning_model`", 2, 10, 20, 100
    )
    thought_tokens: Count = setting("the longest note", 3, 128, 128, 512)
    reasoning_model: ModelOrNone = setting(
        'a model that thinks before it answers, or "none"',
        None,
        "HuggingFaceTB/SmolLM3-3B",
        "HuggingFaceTB/SmolLM3-3B",
        "deepseek-ai/DeepSeek-R1-Distill-Qwen-32B",
    )
    reasoning_tokens: Count = setting(
        "the reasoning model's longest thought", 256, 6144, 6144, 8192
    )
    reasoning_points: CountOrZero = setting(
        "its single decisions for each game and partner; 0 plays whole games", 0, 3, 9, 0
    )
    acting_models: Models = setting(
        "more local models, for the test of knowing and acting",
        [],
        ["HuggingFaceTB/SmolLM3-3B", "ibm-granite/granite-3.3-2b-instruct"],
        ["HuggingFaceTB/SmolLM3-3B", "ibm-granite/granite-3.3-2b-instruct"],
        [],
    )
    histories: Several = setting("its histories with each partner", 3, 36, 60, 300)
    long_model: ModelOrNone = setting(
        'a cheaper player for the long games and the bots, or "none" for `model`',
        None,
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        None,
        None,
    )
    long_rounds: Count = setting("the length of the long games", 8, 200, 500, 500)
    long_window: CountOrZero = setting(
        "the most rounds of history shown in the long games; 0 shows all", 0, 20, 200, 0
    )
    curriculum_rounds: Count = setting("rounds in each episode of the curriculum", 8, 20, 100, 100)
    bot_rounds: Annotated[int, whole(1, 1000)] = setting(
        "rounds that the language model plays against each bot", 4, 30, 100, 1000
    )
    people_matches: Annotated[int, whole(1, 20)] = setting(
        "matches with each of the seven bots that the model plays, and watches", 1, 3, 10, 20
    )
    tuned_base: Model = setting(
        "the model that is trained to play",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "Qwen/Qwen2.5-1.5B-Instruct",
    )
    tune_steps: Count = setting("training steps, of two episodes each", 2, 48, 400, 2000)
    train_rounds: Several = setting(
        "rounds in each episode of training and of its test", 3, 12, 40, 100
    )
    tuning_seeds: Count = setting("training runs; a verdict is over them", 1, 3, 3, 3)
