"""Every choice that the packaged weights were trained with."""

from typing import Any

from pydantic import Field

from pointel.config.base import Amount, Count, Fraction, Positive, Strict

_SETTINGS = {
    "model": "vipformer-tiny",
    "dim": 192,
    "heads": 3,
    "groups": 32,
    "density": 2,
    "neighbours": 24,
    "objective": "both",
    "teacher": "views",
    "temperature": 0.2,
    "stretch": 1.08,
    "batch_size": 64,
    "epochs": 20,
    "learning_rate": 6e-3,
    "weight_decay": 0.1,
}


class Recipe(Strict):
    settings: dict[str, Any] = Field(default_factory=_SETTINGS.copy)
    """The network's sizes, the optimiser and the schedule, as `pointel pretrain` names them."""
    shards: Count = 16
    designs_in_shard: Count = 1000
    loss_weights: dict[str, Amount] = Field(
        default_factory=lambda: {"imc": 0.15, "teacher": 4, "part": 0.5, "normal": 2}
    )
    part_temperature: Positive = 0.15
    late_groups: Count = 64
    late_start: Fraction = 0.85
    """From this fraction of the run on, shapes have `late_groups` patches."""
