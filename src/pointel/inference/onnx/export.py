"""Export a model, and keep the file only if onnxruntime gives pointel's own outputs."""

import copy
import importlib.util
import json
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch

import pointel
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.models.base import Encoder
from pointel.models.builtin.parts.segmenter import DescriptorSegmenter
from pointel.models.fused import FusedBlock, FusedPatchEmbedding, FusedPointBranch
from pointel.models.heads import Segmenter
from pointel.models.vipformer.encoder import PointBranch
from pointel.tasks.decoder import Decoder
from pointel.utils.fs import replacing
from pointel.utils.logging import first_line

_BATCHES = 1, 3
# Fractions of an output's norm. Rounding can move a point to a view's next pixel, or another facet.
_TOLERANCE, _TOLERANCE_OF_VIEWS, _TOLERANCE_OF_FACETS = 1e-3, 2e-2, 4e-2


class ExportInfo(TypedDict):
    """The file, its inputs' and first output's names, and its relative difference from pointel."""

    out: str
    inputs: list[str]
    output: str
    difference: float


def export(model: Model, out: Path, embedding: bool) -> ExportInfo:
    """Writes the whole network or, for `embedding` or a model without a head, its encoder."""
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise PointelError(f"{out}: an export is one ONNX file; end its name in .onnx")
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise PointelError("export needs its packages: pip install onnx onnxscript onnxruntime")
    from pointel.inference.onnx.graph import as_outputs, batched_graph

    decoder = None if embedding else model.task.decoder
    network = copy.deepcopy(model.network if decoder else model.network.encoder).cpu().eval()
    for module in network.modules():
        if isinstance(module, Encoder):
            module.precision = "float32"
        if isinstance(module, FusedPointBranch | FusedBlock | FusedPatchEmbedding):
            module.is_exported_fused = module.may_skip_layers()
    # Only ViPFormer's shapes are small enough to gain from sharing a batch.
    in_batches = isinstance(model.network.encoder, PointBranch) and not isinstance(
        network, Segmenter
    )
    inputs = {"points": _examples(model)} | (
        decoder.export_inputs(sum(_BATCHES)) if decoder else {}
    )
    outputs = decoder.output_names if decoder else ["embedding"]
    network = decoder.exported(network) if decoder else network
    tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
    try:
        graph = batched_graph(network, tensors, outputs, in_batches)
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise PointelError(f"{model.config.model}: torch cannot export it ({cause})") from None
    for key, value in _metadata(model, decoder).items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    content = graph.SerializeToString()
    with torch.no_grad():
        expected = _side_by_side([each.numpy() for each in as_outputs(network(*tensors.values()))])
    difference = _difference(content, inputs, expected, decoder.masked_output if decoder else None)
    tolerance = _TOLERANCE_OF_VIEWS if model.config.image_model else _TOLERANCE
    if any(isinstance(part, DescriptorSegmenter) for part in network.modules()):
        tolerance = _TOLERANCE_OF_FACETS
    if not difference <= tolerance:
        raise PointelError(
            f"{out}: was not written, as onnxruntime's output differs from pointel's by "
            f"{difference:.2%}; upgrade torch, onnxscript and onnxruntime, and try again"
        )
    with replacing(out) as file:
        file.write(content)
    return {"out": str(out), "inputs": list(inputs), "output": outputs[0], "difference": difference}


def _examples(model: Model) -> np.ndarray:
    """Lumpy shells, one with repeated points as a small cloud has."""
    random, preparation = np.random.default_rng(0), model.preparation
    shells = random.normal(size=(sum(_BATCHES), preparation.points, 3))
    shells /= np.linalg.norm(shells, 4, axis=2, keepdims=True)
    shells += 0.3 * np.sin(3 * shells @ random.normal(size=(len(shells), 3, 3)))
    shells *= random.uniform(0.3, 1, (len(shells), 1, 3))
    shells /= np.linalg.norm(shells, axis=2, keepdims=True).max(1, keepdims=True)
    points = np.dstack([shells, random.random((*shells.shape[:2], preparation.channels - 3))])
    points[-1] = np.resize(points[-1, : preparation.points * 3 // 4], points[-1].shape)
    return points.astype(np.float32)


def _metadata(model: Model, decoder: Decoder | None) -> dict[str, Any]:
    return {
        "pointel": pointel.__version__,
        "model": model.config.model,
        "task": model.config.task if decoder else "embed",
        **(decoder.export_metadata(model.network) if decoder else {"classes": []}),
        "preparation": model.preparation.model_dump(),
    }


def _side_by_side(outputs: list[np.ndarray]) -> np.ndarray:
    """[B, all the numbers of one shape]."""
    return np.hstack([each.reshape(len(each), -1) for each in outputs])


def _difference(
    content: bytes, inputs: dict[str, np.ndarray], expected: np.ndarray, masked: float | None
) -> float:
    """The largest over the shapes, relative to the size of that shape's output."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    batches = zip(*(np.split(values, _BATCHES[:1]) for values in inputs.values()))
    results = (session.run(None, dict(zip(inputs, each))) for each in batches)
    found = np.concatenate(list(map(_side_by_side, results)))
    sizes = np.where(expected == masked, 0, expected)
    gaps, sizes = (np.linalg.norm(a, axis=1) for a in (found - expected, sizes))
    # An output of one number may lie near 0 by chance.
    return float((gaps / sizes.clip(sizes.mean() + 1e-12)).max())
