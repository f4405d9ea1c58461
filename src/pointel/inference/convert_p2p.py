"""Turn a checkpoint that P2P's authors released into a run folder."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from pointel import models
from pointel.config import ModelSettings, validated
from pointel.data.layouts.hdf5 import SCANOBJECTNN
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.models.backbones.weights import load_safely
from pointel.models.configure import keeping, kept_fields
from pointel.models.p2p.config import P2PConfig
from pointel.runtime.checkpoint import write_tensors
from pointel.runtime.run_dir import RunFolder
from pointel.tasks import build_network, task_of

_MODELNET40 = (
    "airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk door dresser "
    "flower_pot glass_box guitar keyboard lamp laptop mantel monitor night_stand person piano "
    "plant radio range_hood sink sofa stairs stool table tent toilet tv_stand vase wardrobe xbox"
)
# By the number of classes: their names, and how the authors prepared that benchmark.
_BENCHMARKS: dict[int, tuple[str, dict[str, Any]]] = {
    40: (_MODELNET40, {"points": 4096}),
    15: (SCANOBJECTNN, {"points": 2048, "object_size": 192, "normalise": False}),
}
# They turn Y-up points to (-z, -x, y), where preparation gives (x, -z, y).
_THEIR_HEADING = {"quarter_turns": 3}
_PROMPT = {
    "input_trans": "lift",
    "graph_layer": "edge",
    "proj_layer": "mix",
    "img_block.0.conv1": "smooth.0",
    "img_block.0.bn1": "smooth.1",
    "img_block.0.conv2": "smooth.3",
    "img_block.0.bn2": "smooth.4",
    "img_block.1": "colour.0",
    "img_layer": "colour.1",
}
_HEAD = re.compile(r"base_model\.(?:fc|head\.fc|head)\.(?:mlp_head\.)?((?:\d\.)?\w+)")


def import_p2p(
    checkpoint: Path, out: Path, classes: Sequence[str], overwrite: bool, given: Mapping[str, Any]
) -> None:
    RunFolder(out).check_free(overwrite)
    own, image_model = _split(load_safely(checkpoint))
    last = own.get("head.weight", own.get("head.8.weight"))
    if last is None or not image_model:
        raise PointelError(
            f"{checkpoint}: is not a P2P classifier; it needs tensors under enc. and base_model."
        )
    names, usual = _BENCHMARKS.get(len(last), ("", {}))
    if len(set(classes := classes or names.split())) != len(classes) or len(classes) != len(last):
        raise PointelError(f"{checkpoint}: has {len(last)} classes; name each with --classes")
    with tempfile.TemporaryDirectory() as scratch:
        # Kept in the run, as the authors' image models are not all on the hub.
        write_tensors(file := Path(scratch) / "image-model.safetensors", image_model)
        found = {"head": "linear" if "head.weight" in own else "mlp", "weights": file}
        settings = validated(
            models.with_architectures(ModelSettings), _THEIR_HEADING | usual | dict(given) | found
        )
        if not isinstance(models.model_spec(settings.model).architecture, P2PConfig):
            raise PointelError(
                f"model is {settings.model!r}; name the checkpoint's as p2p:TIMM_NAME"
            )
        try:
            # They standardise images as for ImageNet, whatever the image model declares.
            planned = keeping(models.model_config(settings, "classify"), kept_fields(P2PConfig()))
            task = task_of(planned)
            config, network = build_network(task.for_classes(classes, {}))
            kept = {k: v for k, v in network.state_dict().items() if ".backbone." in k}
            network.load_state_dict(own | kept)
        except (RuntimeError, PointelError) as error:
            cause = " ".join(str(error).replace(str(file), "it").split())[:400]
            raise PointelError(f"{checkpoint}: does not fit {settings.model}: {cause}") from None
        Model(config, network, "cpu").save(out, overwrite, self_contained=True)


def _split(stored: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The prompt and the head under pointel's names, and the image model under its own."""
    own, image_model = {}, {}
    for key, tensor in stored.items():
        key = key.removeprefix("module.")
        if head := _HEAD.fullmatch(key):
            own[f"head.{head[1]}"] = tensor
        elif key.startswith("base_model."):
            image_model[key.removeprefix("base_model.")] = tensor
        else:
            for theirs, ours in _PROMPT.items():
                key = key.replace(f"enc.{theirs}.", f"encoder.prompt.{ours}.")
            own[key] = tensor
    return own, image_model
