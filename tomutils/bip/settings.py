"""The parameters of notebooks 03 to 03c. Four values are those at quick, cpu, gpu and paper."""

from typing import Annotated, ClassVar, Self

from pydantic import model_validator

from tomutils.settings import BaseSettings, setting
from tomutils.settings.kinds import (
    Count,
    Flag,
    Model,
    Models,
    PathOrNone,
    Several,
    wholes,
)


class Settings(BaseSettings):
    stored_under = "bip"
    taken_by: ClassVar = {
        "03": "questions_file tuned_base middle_model reasoning_model paper_format tune_steps "
        "variant_steps n_questions direct_questions reasoned_questions variant_questions "
        "tuning_seeds thought_tokens",
        "03a": "tuned_base middle_model reasoning_model paper_format tune_steps variant_steps "
        "tuning_seeds theme_questions probe_steps plan_lengths plan_questions long_questions "
        "thought_tokens muma_episodes reader_model paraphrases",
        "03b": "tuned_base middle_model paper_format other_models variant_steps "
        "variant_questions probe_steps",
        "03c": "tuned_base larger_models paper_format tune_steps form_questions cue_questions "
        "renamed_questions tuning_seeds",
    }

    model: Model = setting(
        "the large model: a Hugging Face id or a folder",
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "meta-llama/Llama-3.1-405B",
    )
    questions_file: PathOrNone = setting(
        "your own questions, in place of MMToM-QA: see docs/own-data.md", None
    )
    tuned_base: Model = setting(
        "the small model that is tuned, and then guides",
        "HuggingFaceTB/SmolLM2-135M",
        "HuggingFaceTB/SmolLM2-135M",
        "HuggingFaceTB/SmolLM2-135M",
        "meta-llama/Llama-3.1-8B",
    )
    middle_model: Model = setting(
        "a strong model that is cheap enough to tune and to run many times",
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "meta-llama/Llama-3.1-70B",
    )
    reasoning_model: Model = setting(
        "the model for chains of thought; your `middle_model`, if you name one",
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "HuggingFaceTB/SmolLM3-3B",
        "HuggingFaceTB/SmolLM3-3B",
        "meta-llama/Llama-3.1-70B-Instruct",
    )
    reader_model: Model = setting(
        "the model that reads ordinary English; your `model`, if you name one",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "HuggingFaceTB/SmolLM3-3B",
        "HuggingFaceTB/SmolLM3-3B",
        "meta-llama/Llama-3.1-70B-Instruct",
    )
    larger_models: Models = setting(
        "the models that are guided on prompts with cues; your `model`, if you name one",
        ["HuggingFaceTB/SmolLM2-360M-Instruct"],
        ["HuggingFaceTB/SmolLM3-3B", "ibm-granite/granite-3.3-2b-instruct"],
        ["HuggingFaceTB/SmolLM3-3B", "ibm-granite/granite-3.3-2b-instruct"],
        ["meta-llama/Llama-3.1-405B"],
    )
    other_models: Models = setting(
        "more small models to try as guides",
        [],
        ["openai-community/gpt2"],
        ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-360M"],
        ["nvidia/Llama-3.1-Minitron-4B-Width-Base", "nvidia/Llama-3.1-Minitron-4B-Depth-Base"],
    )
    paper_format: Flag = setting(
        "True puts the whole scene in every prompt, as the paper does", False, False, False, True
    )
    tune_steps: Count = setting(
        "batches of 8 decisions, for the guide of notebooks 03, 03a and 03c", 10, 40, 200, 7500
    )
    variant_steps: Several = setting(
        "batches of 8 decisions, for every other tuned model", 2, 40, 200, 7500
    )
    n_questions: Count = setting("questions for the main tables", 7, 399, 600, 600)
    direct_questions: Count = setting("how many of them are also asked directly", 7, 63, 600, 600)
    reasoned_questions: Count = setting("how many get a chain of thought", 2, 14, 600, 600)
    variant_questions: Count = setting(
        "questions for 03b, and for the costlier rows of 03", 2, 36, 240, 600
    )
    form_questions: Count = setting("questions whose prompts name the places", 2, 399, 399, 399)
    cue_questions: Several = setting(
        "held-out questions with cues; half as many shortcut-free ones join them", 2, 144, 399, 399
    )
    renamed_questions: Count = setting("how many are also asked in a theme", 2, 210, 399, 399)
    tuning_seeds: Count = setting("tuning runs of each guide; a verdict is over them", 1, 3, 3, 3)
    theme_questions: Count = setting("questions in each theme", 2, 21, 140, 600)
    probe_steps: Several = setting(
        "simulated decisions on which policies are compared", 8, 64, 400, 2000
    )
    plan_lengths: Annotated[list[int], wholes(2, "lengths of at least 2, such as [4, 8]")] = (
        setting(
            "the numbers of walks in generated stories",
            [2, 4],
            [2, 4, 8, 16],
            [2, 4, 8, 16, 32],
            [2, 4, 8, 16, 32],
        )
    )
    plan_questions: Count = setting("questions of each length in the shorter half", 1, 6, 50, 200)
    long_questions: Count = setting("questions of each length in the longer half", 1, 20, 50, 200)
    thought_tokens: Count = setting("the longest chain of thought", 8, 512, 512, 1024)
    muma_episodes: Count = setting("MuMA-ToM episodes, of four questions each", 2, 15, 225, 225)
    paraphrases: Count = setting(
        "stories in ordinary English to be read, of at most 46", 1, 46, 46, 46
    )

    @model_validator(mode="after")
    def _reuse_named_models(self) -> Self:
        """Reuse the user's models in the other roles, as an offline run cannot fetch more."""
        for role, fallback in (("reasoning_model", "middle_model"), ("reader_model", "model")):
            if fallback in self.model_fields_set and role not in self.model_fields_set:
                vars(self)[role] = getattr(self, fallback)
        if "model" in self.model_fields_set and "larger_models" not in self.model_fields_set:
            vars(self)["larger_models"] = [self.model]
        return self
