"""Find an image model's pretrained weights, and make sure that they are the ones meant."""

import difflib
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from pointel.config import ImageModel
from pointel.errors import PointelError
from pointel.utils.logging import first_line, quietened

Weights = dict[str, Tensor]
WITHIN = "image-model/"  # the prefix of the weights in a file that also holds other tensors
# Checkpoints keep their best score as one. NumPy 1 pickled it under another name.
_SCALAR = np.float64().__reduce__()[0]
_NUMPY_SCALARS: list[Any] = [
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")),
]
_GIVE_A_FILE = "give a file of its weights with --weights"


def describe(name: str) -> Any:
    """timm's `PretrainedCfg` for a name. One without a tag gets timm's default."""
    import timm

    try:
        found = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # an unknown tag
        found = None
    if found is None:
        known = [*timm.list_pretrained(), *timm.list_models(pretrained=True)]
        close = difflib.get_close_matches(name, known, 3)
        hint = f" (did you mean {' or '.join(close)}?)" if close else ""
        raise PointelError(
            f"unknown image model {name!r}{hint}; `timm.list_pretrained()` lists the names"
        )
    return found


def full_name(name: str) -> str:
    """With its tag, since a later timm may change which weights the bare name means."""
    tag = describe(name).tag
    return name if "." in name or not tag else f"{name}.{tag}"


def fetch(source: ImageModel) -> tuple[Weights, ImageModel]:
    """The weights, and `source` with their hash."""
    weights = _from_file(source.file) if source.file else _from_hub(source.name)
    found = weights_hash(weights)
    if source.sha256 not in (None, found):
        raise PointelError(
            f"{source.file or 'the hub'}: has other weights for {source.name} than the run was "
            f"trained with (SHA-256 {found[:12]}, not {source.sha256[:12]}); {_GIVE_A_FILE} "
            "as they were, or train again"
        )
    return weights, source.model_copy(update={"sha256": found})


def weights_hash(weights: Weights) -> str:
    """Of names and values alone, so that the file's format does not matter."""
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _from_file(file: str) -> Weights:
    from timm.models import clean_state_dict

    if not Path(file).is_file():
        raise PointelError(f"{file}: no such file; give the image model's weights with --weights")
    return clean_state_dict(load_safely(Path(file)))


def _read_safetensors(path: Path) -> Weights:
    """Read and not mapped, as Windows could not replace the file while a model used it."""
    with safe_open(path, "pt", backend="pread") as file:
        names = file.keys()
        within = [name for name in names if name.startswith(WITHIN)]
        return {name.removeprefix(WITHIN): file.get_tensor(name) for name in within or names}


def load_safely(path: Path) -> Weights:
    """The state dict in a file, which may wrap it as a checkpoint does. No code in it runs."""
    try:
        with path.open("rb") as file:  # the hub's cache links to files with no suffix
            is_safetensors = file.read(9)[8:] == b"{"
        with torch.serialization.safe_globals(_NUMPY_SCALARS):
            stored: Any = (
                _read_safetensors(path)
                if is_safetensors
                else torch.load(path, "cpu", weights_only=True)
            )
    except OSError as error:
        raise PointelError(f"{path}: cannot be read: {error.strerror or error}") from None
    except Exception as error:  # the unpickler raises almost any kind on a damaged file
        raise PointelError(
            f"{path}: is damaged, or holds more than tensors and plain values "
            f"({type(error).__name__}); give a .safetensors file or a saved state dict"
        ) from None
    for wrapper in "state_dict", "model":
        if isinstance(stored, dict) and isinstance(stored.get(wrapper), dict):
            stored = stored[wrapper]
    is_dict = isinstance(stored, dict)
    if not is_dict or not all(type(k) is str and torch.is_tensor(v) for k, v in stored.items()):
        raise PointelError(f"{path}: holds no state dict; give a file of named tensors")
    return dict(stored)


def _from_hub(name: str) -> Weights:
    from huggingface_hub import try_to_load_from_cache
    from timm.models import load_state_dict_from_hf

    description = describe(name)
    if not description.hf_hub_id:
        raise PointelError(f"{name}: timm has no weights for it on the hub; {_GIVE_A_FILE}")
    # A copy that is already here needs no download, and is the one that earlier runs used.
    if isinstance(
        cached := try_to_load_from_cache(description.hf_hub_id, "model.safetensors"), str
    ):
        return _from_file(cached)
    file = description.hf_hub_filename or "pytorch_model.bin"  # timm prefers its safetensors twin
    try:
        with quietened("huggingface_hub.utils._http"):
            return load_state_dict_from_hf(description.hf_hub_id, file, weights_only=True)
    except Exception as error:  # the hub client's errors share no base
        raise PointelError(
            f"{name}: could not download {description.hf_hub_id} ({first_line(error)}); check your "
            f"connection, or {_GIVE_A_FILE}. To work offline, use --model builtin and "
            "leave out --teacher"
        ) from None
