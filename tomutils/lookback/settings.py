"""The parameters of notebooks 01 to 01c. Four defaults are for quick, cpu, gpu and paper."""

from typing import Annotated, ClassVar

from tomutils.settings import BaseSettings, setting
from tomutils.settings.kinds import (
    Count,
    CountOrZero,
    Flag,
    Layers,
    ModelOrNone,
    Models,
    PathOrNone,
    Several,
    whole,
)

OTHER_MODELS = [
    "ibm-granite/granite-3.3-2b-instruct",
    "allenai/OLMo-2-0425-1B-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "openai-community/gpt2",
]


class Settings(BaseSettings):
    stored_under = "lookback"
    taken_by: ClassVar = {
        "01": "stories_file shots tuned_base tune_steps tuning_seeds layers layer_step "
        "n_questions n_pairs model_pairs tuned_pairs train_pairs basis_stories "
        "model_subspaces fresh_pairs",
        "01a": "shots tuned_base tune_steps layers layer_step n_pairs model_pairs large_maps "
        "map_pairs tuned_pairs train_pairs basis_stories model_subspaces",
        "01b": "shots tuned_base tune_steps tuning_seeds layers layer_step n_pairs model_pairs "
        "tuned_pairs train_pairs basis_stories model_subspaces fresh_pairs",
        "01c": "shots tuned_base tune_steps tuning_seeds layers layer_step n_pairs model_pairs "
        "tuned_pairs train_pairs basis_stories model_subspaces other_models "
        "bigtom_stories bigtom_pairs curve_pairs emergence_seeds emergence_steps "
        "emergence_pairs fresh_pairs",
    }

    model: ModelOrNone = setting(
        'the pretrained subject: a Hugging Face id, a folder or "none"',
        None,
        "HuggingFaceTB/SmolLM3-3B",
        "HuggingFaceTB/SmolLM3-3B",
        "meta-llama/Meta-Llama-3-70B-Instruct",
    )
    stories_file: PathOrNone = setting(
        "your own stories, in place of generated ones: see docs/own-data.md", None
    )
    shots: CountOrZero = setting("examples in a pretrained model's prompt", 6, 12, 12, 0)
    tuned_base: ModelOrNone = setting(
        'the small model that is tuned on CausalToM, as a stand-in, or "none"',
        "HuggingFaceTB/SmolLM2-135M",
    )
    tune_steps: Count = setting("steps of that tuning", 80, 120, 120, 120)
    tuning_seeds: Count = setting(
        "tuning runs of the stand-in, where it has to give a verdict", 1, 3, 3, 3
    )
    layers: Layers = setting(
        "patch only these layers; any beyond a model's depth are skipped", None
    )
    layer_step: Count = setting(
        "costly sweeps take every nth layer, and all near an edge", 5, 3, 2, 1
    )
    n_questions: Count = setting(
        "questions in each condition of the accuracy table", 60, 60, 1000, 1000
    )
    n_pairs: Count = setting("test pairs for a layer curve", 12, 80, 80, 80)
    model_pairs: Count = setting(
        "test pairs for a pretrained model's costly curves", 12, 20, 40, 80
    )
    fresh_pairs: Count = setting(
        "new pairs for a test at a fixed layer; in 01, for each place", 10, 80, 80, 80
    )
    tuned_pairs: Annotated[int | None, whole(1)] = setting(
        "beside a pretrained model, the most test pairs for the stand-in", None, 20, None, None
    )
    map_pairs: Count = setting("pairs for a token-by-layer map", 10, 10, 20, 50)
    large_maps: Flag = setting(
        "False gives a model of over two billion weights no map", True, False, True, True
    )
    train_pairs: CountOrZero = setting(
        "pairs that train a subspace mask; 0 skips subspaces", 10, 20, 80, 80
    )
    basis_stories: Count = setting("stories that give a mask's singular vectors", 60, 150, 500, 500)
    model_subspaces: Flag = setting(
        "True also learns the costliest subspaces (pretrained model, BigToM)",
        False,
        False,
        False,
        True,
    )
    other_models: Models = setting(
        "further pretrained models to compare",
        ["HuggingFaceTB/SmolLM2-360M-Instruct"],
        OTHER_MODELS,
        [*OTHER_MODELS, "HuggingFaceTB/SmolLM2-1.7B-Instruct"],
        ["Qwen/Qwen2.5-14B-Instruct"],
    )
    bigtom_stories: Several = setting("how many of BigToM's 200 stories to try", 40, 140, 200, 200)
    bigtom_pairs: Count = setting("the most test pairs for a BigToM curve", 10, 40, 40, 80)
    curve_pairs: Count = setting(
        "in 01c, the pairs tried at every layer; the rest get the best one", 12, 40, 40, 80
    )
    emergence_seeds: Count = setting("tuning runs whose checkpoints are followed", 1, 2, 3, 5)
    emergence_steps: Count = setting("how far each tuning run is followed", 40, 80, 120, 120)
    emergence_pairs: Count = setting("pairs at each checkpoint", 10, 12, 40, 80)
