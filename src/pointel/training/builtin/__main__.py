"""Generate, ask the teacher, train, and write the weights. Run it again to resume."""

from pathlib import Path

import cyclopts

from pointel import models
from pointel.config import PretrainSettings, validated
from pointel.errors import PointelError
from pointel.models.builtin.config import BuiltinConfig, packaged_network
from pointel.models.builtin.encoder import STATISTICS, Builtin
from pointel.runtime.checkpoint import write_tensors
from pointel.runtime.distributed import World
from pointel.runtime.run_dir import BUILTIN, RunFolder, RunMetadata
from pointel.runtime.time_budget import TimeBudget
from pointel.training.builtin.corpus import load_corpus
from pointel.training.builtin.learner import BuiltinLearner
from pointel.training.builtin.recipe import Recipe
from pointel.training.builtin.statistics import feature_statistics
from pointel.training.distill import student_settings
from pointel.training.trainer import Trainer
from pointel.utils.fs import write_text


def rebuild(recipe: Recipe, work: Path, out: Path) -> None:
    """Trains in `work`, and writes the weights, their config and statistics to `out`."""
    settings = validated(models.with_architectures(PretrainSettings), recipe.settings)
    config = models.model_config(student_settings(settings), "pretrain").model_copy(
        update={"objective": settings.objective, "teacher": settings.teacher}
    )
    run, shipped = RunFolder(work), RunFolder(out)
    with run.claimed():
        if not run.checkpoint.exists():
            run.begin(config, RunMetadata(recipe.model_dump()), {})
        elif run.read_config()[1].settings != recipe.model_dump():
            raise PointelError(f"{work}: was begun with another recipe; delete it to start again")
        learner = BuiltinLearner(config, settings, recipe, *load_corpus(recipe, work))
        trainer = Trainer(learner, settings, run, World(settings.device))
        learner.progress = lambda: trainer.state.progress
        trainer.run(TimeBudget(None))
    del learner.network.extra_heads
    weights = learner.network.state_dict()
    write_tensors(shipped.weights, {k: v.half() if v.ndim > 1 else v for k, v in weights.items()})
    write_text(shipped.config, run.config.read_text("utf-8"))
    whole = Builtin(BuiltinConfig(network=packaged_network(out)))
    whole.network.load_state_dict(shipped.read_network()[1].encoder.state_dict())
    whole.network.precision = "float32"
    write_tensors(out / STATISTICS, feature_statistics(whole, recipe.designs_in_shard))


def main(work: Path = Path("build/builtin"), out: Path = BUILTIN) -> None:
    """Rebuild the packaged encoder.

    Args:
        work: the folder for the generated shapes and the checkpoint.
        out: the folder for the files that the package ships.
    """
    rebuild(Recipe(), work, out)


if __name__ == "__main__":
    cyclopts.run(main)
