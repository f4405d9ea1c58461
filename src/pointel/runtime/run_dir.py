"""The run folder: what is in it, and who may write there."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from pointel.config import ImageModel, ModelConfig, UseSettings
from pointel.data.manifest import Manifest, ManifestEntry
from pointel.errors import PointelError
from pointel.models import adapted, parse_config
from pointel.models.backbones.backbone import load_trained, trained_weights
from pointel.models.backbones.weights import fetch, weights_hash
from pointel.models.builtin.config import WEIGHTS
from pointel.models.heads import Network
from pointel.runtime.checkpoint import read_tensors, write_tensors
from pointel.tasks import build_network
from pointel.utils.fs import write_text, writing
from pointel.utils.logging import abridged, first_line, logger

FORMAT_VERSION = 3
BUILTIN = WEIGHTS  # the packaged encoder's run
PAGE_START = "<!doctype html><!-- written by pointel -->"
_RESTORE = "restore it from a copy, or train again with --overwrite"


class RunMetadata(NamedTuple):
    """How a run was made: its settings, its data's path, and what it loaded from another run."""

    settings: dict[str, Any]
    init: dict[str, Any] | None = None
    data: str | None = None
    init_digest: str | None = None  # of that run's weights, as it may be trained again


class RunFolder:
    """`config.json` is written first. A run is finished once `model.safetensors` is there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.weights = path / "model.safetensors"
        self.checkpoint = path / "checkpoint.safetensors"
        self.history = path / "history.jsonl"
        self.metrics = path / "metrics.json"
        self.splits = path / "splits.json"
        self.image_model = path / "image-model.safetensors"
        self.outputs = path / "test-outputs.safetensors"
        self.predictions = path / "unlabelled-predictions.csv"
        self.suspects = path / "suspect-labels.csv"
        self.report = path / "report.html"
        self.tensorboard = path / "tensorboard"
        self.replaced = path / "replaced-run"
        self._files = [
            self.weights,
            self.checkpoint,
            self.metrics,
            self.history,
            self.splits,
            self.image_model,
            self.outputs,
            self.predictions,
            self.suspects,
        ]

    @classmethod
    def named(cls, path: Path) -> "RunFolder":
        """The run at `path`, where "builtin" is the packaged encoder unless a run has that name."""
        return cls(BUILTIN if str(path) == "builtin" and not cls(path).config.exists() else path)

    @property
    def name(self) -> str:
        """What `named` takes to find this run again."""
        return "builtin" if self.path == BUILTIN else str(self.path)

    @property
    def is_finished(self) -> bool:
        return self.weights.exists()

    @property
    def holds_work(self) -> bool:
        return self.is_finished or self.checkpoint.exists()

    @property
    def has_report(self) -> bool:
        """The name is a common one, so a report.html may be the user's own file."""
        return is_own_page(self.report)

    def check_free(self, overwrite: bool) -> None:
        """Refuses a folder in which starting a run would destroy something."""
        if self.path.exists() and not self.path.is_dir():
            raise PointelError(f"{self.path}: is a file; a run needs a folder")
        present = [file for file in [self.config, *self._files, self.tensorboard] if file.exists()]
        if present and not self._is_ours():
            raise PointelError(
                f"{self.path}: holds a {present[0].name} but is no readable pointel run; "
                "choose another folder"
            )
        if self.holds_work and not overwrite:
            state = "a finished run;" if self.is_finished else "an unfinished run; add --resume,"
            raise PointelError(
                f"{self.path}: holds {state} choose another folder, or replace it with --overwrite"
            )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out. The system lifts the lock if this process dies."""
        lock = FileLock(self.path / ".lock", blocking=False)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise PointelError(
                    f"{self.path}: another run is writing here; wait, or choose another folder"
                ) from None
        try:
            yield
        finally:
            lock.release()

    def begin(
        self,
        config: ModelConfig,
        origin: RunMetadata,
        record: Manifest,
        self_contained: bool = False,
    ) -> None:
        """A finished run that is here is kept in `replaced` until the new one is finished."""
        _require_readable(config, self.path)
        published, source = None, config.image_model
        given = Path(source.file) if source and source.file else None
        is_own = given and given.resolve() == self.image_model.resolve()
        if source and (self_contained or is_own):
            published, config = fetch(source)[0], _with_file(config, None)
        files = [*self._files, *([self.report] if self.has_report else [])]
        with writing(self.path):
            if self.is_finished:
                self.replaced.mkdir(exist_ok=True)
                for file in filter(Path.exists, [*files, self.config]):
                    file.replace(self.replaced / file.name)
                logger.info(f"The old run is kept in {self.replaced} until this one is finished")
            for file in files:
                file.unlink(missing_ok=True)
            shutil.rmtree(self.tensorboard, ignore_errors=True)
        stored = {
            "format_version": FORMAT_VERSION,
            **config.model_dump(mode="json"),
            **origin._asdict(),
        }
        write_text(self.config, json.dumps(stored, indent=2) + "\n")
        write_text(self.splits, json.dumps(record) + "\n")
        if published:
            write_tensors(self.image_model, published)

    def pack(self, weights: Path | None = None) -> None:
        """Make the run self-contained."""
        config, _ = self.read_config()
        if not (source := config.image_model):
            return logger.info(
                f"{self.path}: {config.model} has no image model, so the run is whole"
            )
        file = weights or self.image_model_file(config.image_model)
        published, _ = fetch(source.model_copy(update={"file": file and str(file)}))
        with self.claimed():
            write_tensors(self.image_model, published)

    def write_history(self, rows: Sequence[Mapping[str, Any]]) -> None:
        write_text(self.history, "".join(json.dumps(row) + "\n" for row in rows))

    def write_outputs(self, outputs: Mapping[str, np.ndarray]) -> None:
        write_tensors(self.outputs, {name: torch.tensor(value) for name, value in outputs.items()})

    def finish(self, network: Network, metrics: Mapping[str, Any]) -> None:
        write_text(self.metrics, json.dumps(metrics, indent=2) + "\n")
        write_tensors(self.weights, trained_weights(network))
        self.checkpoint.unlink(missing_ok=True)
        shutil.rmtree(self.replaced, ignore_errors=True)

    def read_config(self) -> tuple[ModelConfig, RunMetadata]:
        if not self.config.exists():
            cause = "it has no config.json" if self.path.exists() else "no such folder"
            raise PointelError(f"{self.path}: is not a run ({cause}); `pointel train` makes one")
        stored = _read_json(self.config)
        version = stored.pop("format_version", None)
        origin = RunMetadata(
            stored.pop("settings", {}),
            *(stored.pop(name, None) for name in RunMetadata._fields[1:]),
        )
        if not (isinstance(version, int) and isinstance(origin.settings, dict)):
            raise PointelError(f"{self.config}: is not a pointel run's, or is damaged; {_RESTORE}")
        if version > FORMAT_VERSION:
            raise PointelError(
                f"{self.path}: has format version {version}, and this pointel reads up to "
                f"{FORMAT_VERSION}; upgrade pointel"
            )
        return parse_config(stored, self.config), origin

    def image_model_file(self, source: ImageModel | None) -> Path | None:
        """The run's own copy, or the file that it was trained with. None leaves it to the hub."""
        files = [self.image_model, *([Path(source.file)] if source and source.file else [])]
        return next((file.absolute() for file in files if file.is_file()), None)

    def read_network(self, use: UseSettings | None = None) -> tuple[ModelConfig, Network]:
        use = use or UseSettings()
        config = adapted(self.read_config()[0], use)
        config = _with_file(config, use.weights or self.image_model_file(config.image_model))
        if self.checkpoint.exists() and not self.is_finished:
            raise PointelError(f"{self.path}: is unfinished; train it to the end with --resume")
        weights, _ = read_tensors(self.weights, _RESTORE)
        config, network = build_network(config, precision=use.precision)
        try:
            load_trained(network, weights)
        except RuntimeError:
            raise PointelError(f"{self.weights}: does not fit config.json; {_RESTORE}") from None
        return config, network

    def read_checkpoint(self) -> tuple[dict[str, Tensor], Any] | None:
        if not self.checkpoint.exists():
            return None
        return read_tensors(self.checkpoint, _RESTORE)

    def read_splits(self) -> Manifest:
        if self.path == BUILTIN:  # it has seen generated shapes alone
            return {}
        stored = _read_json(self.splits)
        try:
            return {
                split: {name: ManifestEntry(*shape) for name, shape in shapes.items()}
                for split, shapes in stored.items()
            }
        except (AttributeError, TypeError, ValueError):
            raise PointelError(f"{self.splits}: is damaged; {_RESTORE}") from None

    def read_metrics(self) -> dict[str, Any]:
        return _read_json(self.metrics)

    def read_history(self) -> list[dict[str, float]]:
        try:
            rows = map(json.loads, self.history.read_bytes().splitlines())
            return [{name: float(value) for name, value in row.items()} for row in rows]
        except (OSError, ValueError, TypeError, AttributeError):
            raise PointelError(f"{self.history}: is missing or damaged; {_RESTORE}") from None

    def read_outputs(self) -> dict[str, np.ndarray]:
        """What the test pass gave for each test shape, in the order of `read_splits`."""
        return {k: v.numpy() for k, v in read_tensors(self.outputs, _RESTORE)[0].items()}

    def weights_digest(self) -> str:
        """Of the tensors, as a file's header lists its notes in no fixed order."""
        return weights_hash(read_tensors(self.weights, _RESTORE)[0])

    def _is_ours(self) -> bool:
        try:
            return "format_version" in _read_json(self.config)
        except PointelError:
            return (self.path / ".lock").exists() and self.splits.exists()


def is_own_page(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(PAGE_START)) == PAGE_START.encode()
    except OSError:
        return False


def require_loadable(config: ModelConfig, network: Network, out: Path) -> None:
    """Refuses a network that `read_network` could not build again from its config and weights."""
    rebuilt = build_network(config)[1]
    with suppress(RuntimeError):  # a kernel head takes its size from its weights
        load_trained(rebuilt, trained_weights(network))
    ours, theirs = _layers(rebuilt), _layers(network)
    if changed := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
        raise PointelError(
            f"{out}: was not saved, as it could not be loaded again: {abridged(changed, 3)} is not "
            f"as {config.model} builds it; add the changed model with `pointel.register_model`, "
            "or keep its `state_dict()` yourself"
        )


def _layers(network: Network) -> dict[str, object]:
    """Each layer's class and each tensor's shape. Training on GPUs swaps BatchNorm's class."""
    classes = {
        name: "BatchNorm" if isinstance(layer, _BatchNorm) else type(layer).__name__
        for name, layer in network.named_modules()
    }
    return classes | {name: value.shape for name, value in network.state_dict().items()}


def _require_readable(config: ModelConfig, out: Path) -> None:
    try:
        again = parse_config(json.loads(json.dumps(config.model_dump(mode="json"))), out)
    except (PointelError, ValueError) as error:
        again, cause = None, first_line(error)
    else:
        cause = "its settings change on their way through JSON"
    if again != config:
        raise PointelError(f"{config.model}: could not be loaded again, so is not saved: {cause}")


def _with_file(config: ModelConfig, file: Path | None) -> ModelConfig:
    if not config.image_model:
        return config
    source = config.image_model.model_copy(update={"file": file and str(file.absolute())})
    return config.model_copy(update={"image_model": source})


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it holds no JSON object")
    except (OSError, ValueError) as error:
        raise PointelError(f"{path}: is missing or damaged ({error}); {_RESTORE}") from None
    return content
