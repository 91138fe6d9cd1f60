"""The parameters of notebook 00."""

from pydantic import Field

from tomutils.settings import BaseSettings, setting
from tomutils.settings.kinds import ModelOrNone, Size


class Settings(BaseSettings):
    size: Size = Field("quick", description="the size to price: quick, cpu, gpu or paper")
    model: ModelOrNone = setting(
        "a Hugging Face id or a folder; None checks a small one, and prices the size's own", None
    )
