"""Start a network from another run's weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pointel.config import ModelConfig, ModelSettings, UseSettings
from pointel.errors import PointelError
from pointel.models import defaults, preset
from pointel.models.backbones.backbone import trained_weights
from pointel.models.heads import Network
from pointel.runtime.run_dir import RunFolder
from pointel.utils.logging import logger

_LEAVE_THEM = "leave the model and its inputs to --init"
_OF_THE_HEAD = "head.", "sharpness"
# These belong to a schedule, not to the weights.
_NOT_INHERITED = {"dropout", "attention_dropout", "head_dropout", "drop_path", "view_stretch"}


def inherited_settings(init: Path, given: Mapping[str, Any], task: str) -> dict[str, Any]:
    """The model settings that a run takes over from `init`, unless it names another model."""
    folder = RunFolder(init)
    config, _ = folder.read_config()
    settings = config.preparation.model_dump(exclude={"up"})
    same = given.get("model", config.model) == config.model
    if same:
        sizes = config.architecture.model_dump(exclude=_NOT_INHERITED)
        if not config.parts:
            sizes.pop("head_width", None)
        settings |= {"model": config.model, **sizes}
    if file := folder.image_model_file(config.image_model):
        settings |= {"weights": file, "self_contained": file == folder.image_model.absolute()}
    if task != config.task:
        # A size that nobody chose gives way to this task's own, such as a segmenter's depth.
        known = preset(config.model)
        usual = ModelSettings().model_dump() | known.architecture.model_dump()
        own = defaults(given.get("model", config.model), task)
        return {k: v for k, v in settings.items() if k not in own or v != usual[k]}
    return settings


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


def load_pretrained(init: Path, network: Network, target: ModelConfig) -> dict[str, Any]:
    """Load all that both networks have but the head. Returns a report of it."""
    folder = RunFolder(init)
    require_same_image_model(init, folder.read_config()[0], target)
    file = target.image_model and target.image_model.file
    config, donor = folder.read_network(UseSettings(weights=Path(file) if file else None))
    # These change what weights mean without changing their shapes.
    for name, was, now in [
        ("heads", *(getattr(b.architecture, "heads", 0) for b in (config, target))),
        ("inputs", list(config.preparation.inputs), list(target.preparation.inputs)),
    ]:
        if was != now:
            raise PointelError(f"{init}: has {name} {was}, not {now}; {_LEAVE_THEM}")
    offered = {k: v for k, v in trained_weights(donor).items() if not k.startswith(_OF_THE_HEAD)}
    wanted = network.state_dict()
    shared = {name: tensor for name, tensor in offered.items() if name in wanted}
    for name, tensor in shared.items():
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
        "run": str(init),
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
