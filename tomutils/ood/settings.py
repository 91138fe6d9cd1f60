"""The parameters of notebooks 02 and 02a.

Where a parameter has four defaults, they are for the sizes quick, cpu, gpu and paper.
"""

from typing import Annotated, ClassVar

from tomutils.settings import BaseSettings, setting
from tomutils.settings.kinds import (
    Count,
    CountOrZero,
    Flag,
    Layers,
    ModelOrNone,
    Models,
    Names,
    Rate,
    Several,
    whole,
    wholes,
)


class Settings(BaseSettings):
    stored_under = "ood"
    taken_by: ClassVar = {
        "02": "tasks paper_format ioi_example city_population own_shifts released_folds "
        "mmlu_words fallback_model fallback_prompts tuned_base tune_steps n_train "
        "n_validation n_test n_errors n_scored n_bases n_swaps layers layer_step "
        "dimensions search_steps das_steps das_prompts das_rate fresh_answers",
        "02a": "tasks paper_format ioi_example city_population own_shifts released_folds "
        "mmlu_words fallback_model fallback_prompts tuned_base tune_steps n_train "
        "n_validation n_test n_errors n_scored n_bases n_swaps layers layer_step "
        "dimensions search_steps das_steps das_prompts das_rate control_folds "
        "other_models largest_model demo_countries refusal_models",
    }

    model: ModelOrNone = setting(
        "the first subject tried on each task: a Hugging Face id or a folder",
        "HuggingFaceTB/SmolLM2-135M",
        "HuggingFaceTB/SmolLM2-360M",
        "HuggingFaceTB/SmolLM2-360M",
        "meta-llama/Meta-Llama-3-8B-Instruct",
    )
    tasks: Names = setting(
        "any of PriceTag, IOI, RAVEL, MMLU and Refusal",
        ["IOI", "RAVEL"],
        ["PriceTag", "IOI", "RAVEL", "MMLU"],
        ["PriceTag", "IOI", "RAVEL", "MMLU", "Refusal"],
        ["PriceTag", "IOI", "RAVEL", "MMLU", "Refusal"],
    )
    paper_format: Flag = setting(
        "False suits small models: IOI and RAVEL as raw text, MMLU as a chat",
        False,
        False,
        False,
        True,
    )
    ioi_example: Flag = setting(
        "in raw text, True asks for IOI's name after one example", False, True, True, False
    )
    city_population: CountOrZero = setting(
        "above 0, RAVEL asks about all cities that large, not the authors'", 0, 350_000, 350_000, 0
    )
    own_shifts: Flag = setting(
        "True adds two shifts of RAVEL that the paper lacks", False, True, True, False
    )
    released_folds: Annotated[int, whole(0, 3)] = setting(
        "how many of the authors' three files to pool; 0 generates prompts", 1, 1, 3, 3
    )
    mmlu_words: Annotated[int, whole(10)] = setting(
        "MMLU questions with more words, options included, are left out", 24, 28, 150, 10000
    )
    fallback_model: ModelOrNone = setting(
        'the subject where `model` is at chance, or "none"',
        None,
        "HuggingFaceTB/SmolLM3-3B",
        "HuggingFaceTB/SmolLM3-3B",
        None,
    )
    fallback_prompts: Annotated[int, whole(10)] = setting(
        "the most prompts of a set for the fallback or the largest model", 100, 420, 900, 4096
    )
    tuned_base: ModelOrNone = setting(
        'tuned on a task where both models are at chance, as a stand-in, or "none"',
        "HuggingFaceTB/SmolLM2-135M",
    )
    tune_steps: Count = setting("steps of that tuning", 60, 140, 400, 400)
    n_train: Annotated[int, whole(10)] = setting(
        "prompts answered for training", 100, 900, 1800, 2048
    )
    n_validation: Annotated[int, whole(10)] = setting(
        "prompts answered for validation", 100, 300, 600, 1024
    )
    n_test: Annotated[int, whole(10)] = setting(
        "prompts answered in each test set", 130, 1500, 2400, 4096
    )
    n_errors: CountOrZero = setting(
        "a shift stops at this many wrong answers and as many right; 0 goes on", 0, 135, 300, 0
    )
    n_scored: Annotated[int, whole(5)] = setting(
        "the most right answers, and wrong ones, scored in a fold", 8, 45, 100, 512
    )
    fresh_answers: Annotated[int, whole(5)] = setting(
        "right answers, and wrong ones, scored on each new shift", 8, 100, 100, 512
    )
    n_bases: Several = setting(
        "k, the verified prompts that a test prompt is patched into", 4, 8, 16, 16
    )
    n_swaps: Count = setting("validation pairs for an IIA", 32, 64, 400, 1024)
    layers: Layers = setting("search only these layers", None)
    layer_step: Count = setting(
        "without `layers`, search every nth from a quarter of the way up", 6, 3, 2, 1
    )
    dimensions: Annotated[list[int], wholes(1, "dimensions such as [4, 16]")] = setting(
        "of the subspace, to choose from, up to half the model's width",
        [64],
        [4, 64, 256],
        [4, 16, 64, 256, 1024],
        [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024],
    )
    search_steps: Count = setting("DAS steps of 16 pairs for each site tried", 8, 12, 100, 1280)
    das_steps: Count = setting("DAS steps for each fold at the chosen site", 16, 40, 400, 1280)
    das_prompts: Several = setting(
        "the most verified prompts that DAS pairs up", 200, 200, 1024, 2048
    )
    das_rate: Rate = setting("the first learning rate of DAS", 0.02, 0.02, 0.002, 0.0001)
    control_folds: Annotated[int, whole(1, 3)] = setting(
        "test folds on which each site and control is scored", 1, 1, 3, 3
    )
    other_models: Models = setting(
        "further models for RAVEL",
        [],
        ["HuggingFaceTB/SmolLM2-135M"],
        ["HuggingFaceTB/SmolLM2-135M"],
        ["meta-llama/Meta-Llama-3-8B", "meta-llama/Llama-2-13b-chat-hf"],
    )
    largest_model: ModelOrNone = setting(
        'one more model for RAVEL, which gets no subspace, or "none"',
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "meta-llama/Meta-Llama-3-70B-Instruct",
    )
    refusal_models: Models = setting(
        "models that are tried on the refusal task, to see whether any can do it",
        [],
        [
            "HuggingFaceTB/SmolLM3-3B",
            "ibm-granite/granite-3.3-2b-instruct",
            "allenai/OLMo-2-0425-1B-Instruct",
        ],
        [],
        [],
    )
    demo_countries: Names = setting(
        "the countries that RAVEL's two examples come from, in turn",
        ["Vietnam", "Suriname"],
        ["Vietnam", "Germany", "Suriname"],
        ["Vietnam", "Germany", "India", "Kenya", "Suriname"],
        ["Vietnam", "Germany", "India", "Kenya", "Suriname"],
    )
