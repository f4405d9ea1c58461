"""Start a network from another run's weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.nn import functional as F

from pointel.config import ModelConfig, ModelSettings, UseSettings
from pointel.errors import PointelError
from pointel.models import model_spec
from pointel.models.backbones.backbone import trained_weights
from pointel.models.heads import Network
from pointel.runtime.run_dir import BUILTIN, RunFolder
from pointel.tasks import default_settings
from pointel.utils.logging import logger

_LEAVE_THEM = "leave the model and its inputs to --init"
_FROM_BUILTIN: dict[str, dict[str, Any]] = {
    "classify": {"learning_rate": 3e-3},
    "segment": {"groups": 64},
}
_OF_THE_HEAD = "head.", "novelty.", "sharpness"


def inherited_settings(init: Path, given: Mapping[str, Any], task: str) -> dict[str, Any]:
    """The model settings that a run takes over from `init`, unless it names another model."""
    folder = RunFolder.named(init)
    config, _ = folder.read_config()
    settings = config.preparation.model_dump(exclude={"up"})
    model, architecture = given.get("model", config.model), config.architecture
    if model == config.model:
        left_out = architecture.not_inherited + architecture.of_the_head * (task != config.task)
        settings |= {
            "model": model,
            **architecture.model_dump(exclude={*left_out, *architecture.derived}),
        }
    if file := folder.image_model_file(config.image_model):
        settings |= {"weights": file, "self_contained": file == folder.image_model.absolute()}
    if task != config.task:
        # A size that nobody chose gives way to this task's own, such as a segmenter's depth.
        usual = ModelSettings().model_dump() | model_spec(config.model).architecture.model_dump()
        own = default_settings(model, task)
        return {k: v for k, v in settings.items() if k not in own or v != usual[k]}
    return settings


def fine_tuning_defaults(init: Path, task: str) -> dict[str, Any]:
    """The settings whose defaults differ when a run starts from `init`."""
    return _FROM_BUILTIN.get(task, {}) if RunFolder.named(init).path == BUILTIN else {}


def require_same_image_model(run: Path, saved: ModelConfig, target: ModelConfig) -> None:
    was, now = (
        b.image_model and (b.image_model.name, b.image_model.sha256) for b in (saved, target)
    )
    if type(saved.architecture) is not type(target.architecture) or was != now:
        other = "other weights of" if was and now and was[0] == now[0] else f"{saved.model}, not"
        raise PointelError(
            f"{run}: was trained with {other} {target.model}; leave the model to the run, and give "
            "its image model's weights as they were with --weights"
        )


def load_pretrained(folder: RunFolder, network: Network, target: ModelConfig) -> dict[str, Any]:
    """Load all that both networks have but the head. Returns a report of it."""
    init = folder.name
    require_same_image_model(folder.path, folder.read_config()[0], target)
    file = target.image_model and target.image_model.file
    config, donor = folder.read_network(UseSettings(weights=Path(file) if file else None))
    # These change what weights mean without changing their shapes.
    settings = [
        (name, getattr(config.architecture, name), getattr(target.architecture, name))
        for name in config.architecture.must_match
    ]
    old_inputs, new_inputs = list(config.preparation.inputs), list(target.preparation.inputs)
    adds_size = new_inputs == [*old_inputs, "size"]
    for name, was, now in settings + [("inputs", old_inputs, new_inputs)] * (not adds_size):
        if was != now:
            raise PointelError(f"{init}: has {name} {was}, not {now}; {_LEAVE_THEM}")
    offered = {k: v for k, v in trained_weights(donor).items() if not k.startswith(_OF_THE_HEAD)}
    wanted = network.state_dict()
    shared = {name: tensor for name, tensor in offered.items() if name in wanted}
    for name, tensor in shared.items():
        # Size is the last channel. With weights of zero for it, the network starts as it was.
        if adds_size and tensor.ndim == 2 and wanted[name].shape[1] == tensor.shape[1] + 1:
            shared[name] = tensor = F.pad(tensor, (0, 1))
        if tensor.shape != wanted[name].shape:
            raise PointelError(
                f"{init}: is a {config.model} whose {name} is {list(tensor.shape)}, and this "
                f"model's is {list(wanted[name].shape)}; {_LEAVE_THEM}"
            )
    network.load_state_dict(shared, strict=False)
    own, theirs = (
        {name: value for name, value in each.named_parameters() if value.requires_grad}
        for each in (network, donor)
    )
    report: dict[str, Any] = {
        "run": init,
        "loaded_parameters": sum(value.numel() for name, value in own.items() if name in shared),
        "new": _parts(own.keys() - shared.keys()),
        "unused": _parts(theirs.keys() - shared.keys()),
    }
    logger.info(
        f"Loaded {report['loaded_parameters']:,} parameters from {init}. "
        f"New: {', '.join(report['new']) or 'nothing'}. "
        f"Not used: {', '.join(report['unused']) or 'nothing'}."
    )
    return report


def _parts(names: set[str]) -> list[str]:
    """Parameter names, shortened to the head, adapter or encoder layer that they are in."""
    return sorted({".".join(n.split(".")[: 3 if n.startswith("encoder.") else 1]) for n in names})
