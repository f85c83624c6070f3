"""The command line's options, as every case receives them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    scale: float = 1.0
    time_limit: float = 240.0
    only_logitkit: bool = False
    thorough: bool = False
    skip_compile: bool = False
