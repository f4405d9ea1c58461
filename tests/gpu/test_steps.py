"""A training step never waits for its device. The meta device, which has no values, stands in."""

import math
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from backbones import RESNET, SMALL, write_weights
from helpers import KINDS, TOY, cloud, save
from PIL import Image
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pointel
from pointel import models
from pointel.config import PretrainSettings, TrainSettings
from pointel.runtime.distributed import World
from pointel.runtime.run_dir import RunFolder
from pointel.runtime.time_budget import TimeBudget
from pointel.tasks import default_settings, task_of
from pointel.training.progress import ProgressLogger
from pointel.training.schedule import ProgressClock
from pointel.training.trainer import Trainer
from pointel.utils.tensors import to_device

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
CUDA = pytest.param("cuda", marks=needs_cuda)
VIPFORMER = TOY | {"model": "vipformer-small", "image_size": 24, "attention_dropout": 0.1}
P2P = SMALL | {"model": f"p2p:{RESNET}"}
CHANGES = {"jitter": 0.01, "crop": 0.3, "point_dropout": 0.3, "rotate": "any", "clip": 1}
CHANGES |= {"clutter": 0.3}
JOBS = {
    "vipformer-classify": ("classify", VIPFORMER),
    "vipformer-segment": ("segment", VIPFORMER | {"head_width": 16}),
    "vipformer-pretrain": ("pretrain", VIPFORMER),
    "p2p-classify": ("classify", P2P),
    "p2p-segment": ("segment", P2P | {"head_width": 16, "pooling": "max"}),
    "p2p-pretrain": ("pretrain", P2P | {"pooling": "mean"}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shapes with a class and parts, every other with a picture; and an image model's weights."""
    root = tmp_path_factory.mktemp("steps")
    for kind in KINDS:
        for seed in range(12):
            points = cloud(kind, seed)
            file = save(root / "data" / kind / f"{seed}.xyz", np.c_[points, points[:, 0] > 0])
            if seed % 2:
                Image.new("RGB", (8, 8), "red").save(file.with_suffix(".png"))
    write_weights(root / "weights.safetensors", RESNET)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POINTEL_CACHE", str(root / "cache"))
        yield root


def settings_of(job, folder):
    task, given = JOBS[job]
    given = default_settings(given["model"], task) | given | CHANGES | {"batch_size": 6}
    if "p2p" in job:
        given["weights"] = folder / "weights.safetensors"
    return given | {"report": False} | ({} if task == "pretrain" else {"task": task})


def loop_of(job, folder, device, out):
    kind = models.with_architectures(PretrainSettings if "pretrain" in job else TrainSettings)
    settings = kind(**settings_of(job, folder))
    task = task_of(models.model_config(settings, settings.task))
    workers = World("cpu")
    workers.device = torch.device(device)
    return Trainer(task.learner(folder / "data", settings, []), settings, RunFolder(out), workers)


class NoBlockingCopies(TorchDispatchMode):
    """Reading a meta tensor fails by itself. This refuses what takes a tensor from the host."""

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        out = operator(*arguments, **keywords or {})
        tensors = [t for t in tree_leaves([arguments, keywords, out]) if torch.is_tensor(t)]
        if not (keywords or {}).get("non_blocking"):
            assert len({t.device for t in tensors if t.ndim}) < 2, (
                f"{operator} copies from the host"
            )
        return out


class NoLiterals(TorchFunctionMode):
    """On the meta device these skip the copy that they would make on a GPU."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        out = function(*arguments, **keywords or {})
        if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor):
            assert not out.is_meta, f"{function} copies from the host"
        if (
            function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__)
            and arguments[0].is_meta
        ):
            index = arguments[1] if isinstance(arguments[1], tuple) else [arguments[1]]
            assert not any(isinstance(part, list | np.ndarray) for part in index)
        if function is F.scaled_dot_product_attention:  # what FlashAttention asks of shapes
            assert len({part.shape[-1] for part in arguments[:3]}) == 1
            for part in arguments[:3]:
                assert part.ndim == 4 and part.stride(-1) == 1 and part.shape[-1] <= 256
        return out


@contextmanager
def never_waiting(device):
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
    else:
        with NoLiterals(), NoBlockingCopies():
            yield


@pytest.fixture
def meta_autocast(monkeypatch):
    """torch refuses autocast on the meta device, even to turn it off."""
    start = torch.autocast.__init__

    def on_the_cpu(self, device_type, *arguments, **keywords):
        start(self, device_type.replace("meta", "cpu"), *arguments, **keywords)

    monkeypatch.setattr(torch.autocast, "__init__", on_the_cpu)


@pytest.mark.parametrize("device", ["meta", CUDA])
@pytest.mark.parametrize("job", JOBS)
def test_a_step_never_waits(job, device, folder, tmp_path, meta_autocast):
    loop = loop_of(job, folder, device, tmp_path)
    pace = ProgressClock(None, loop.steps_in_epoch, TimeBudget(None))
    loop._saved_at = math.inf
    loop.learner.train()
    if device == "cuda":  # the first step compiles, and chooses algorithms
        loop._advance(pace, ProgressLogger(None), [])
    with never_waiting(device):
        loop._advance(pace, ProgressLogger(None), [])
    assert len(loop._unread) == loop.state.step > 0


@pytest.mark.parametrize("device", ["meta", CUDA])
@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x.new_tensor([1, 2]),
        lambda x: torch.ones(2).to(x.device),
    ],
)
def test_waiting_is_noticed(wait, device):
    with never_waiting(device):
        uploaded = to_device([1.0, 2.0], torch.device(device))
        with pytest.raises((RuntimeError, AssertionError)):
            wait(uploaded)


def test_losses_that_are_read_late_give_the_same_history(folder, tmp_path):
    histories = []
    for most in 1, 3:
        (out := tmp_path / str(most)).mkdir()
        loop = loop_of("vipformer-pretrain", folder, "cpu", out)
        loop.settings, loop._most_unread = loop.settings.model_copy(update={"epochs": 2}), most
        histories.append([row | {"seconds": 0} for row in loop.run(TimeBudget(None)).history])
    assert histories[0] == histories[1] and len(histories[0]) == 2


def test_a_loss_that_is_read_late_still_stops_the_checkpoint(folder, tmp_path):
    loop = loop_of("vipformer-classify", folder, "cpu", tmp_path)
    loop._most_unread, loop._unread = 50, [{"loss": torch.tensor(math.nan)}]
    with pytest.raises(pointel.PointelError, match="stopped being finite by step 1;"):
        loop._advance(
            ProgressClock(None, loop.steps_in_epoch, TimeBudget(None)), ProgressLogger(None), [1]
        )
    assert not loop.folder.checkpoint.exists()


def test_pictures_that_were_started_are_not_decoded_again(folder, tmp_path, monkeypatch):
    task, decoded = loop_of("vipformer-pretrain", folder, "cpu", tmp_path).learner, []
    monkeypatch.setattr(
        "pointel.data.images.read_image", lambda path, _: decoded.append(path) or np.zeros(1)
    )
    task.pictures.start(task.rows, np.random.default_rng(0))
    places, drawn = task.pictures.draw(task.rows, np.random.default_rng(0))
    assert len(decoded) == len(places) == len(drawn) > 0


@pytest.mark.parametrize("device", [CUDA])
@pytest.mark.parametrize("job", JOBS)
def test_a_run_on_a_gpu_means_the_same_on_a_cpu(job, device, folder, tmp_path):
    fit = pointel.pretrain if "pretrain" in job else pointel.train
    model = fit(folder / "data", tmp_path, epochs=3, device=device, **settings_of(job, folder))
    shapes = [cloud(kind) for kind in KINDS]
    expected = pointel.load(tmp_path, device="cpu", precision="float32").embed(shapes)
    assert F.cosine_similarity(*map(torch.from_numpy, (model.embed(shapes), expected))).min() > 0.99


@pytest.mark.parametrize("device", [CUDA])
@pytest.mark.parametrize("name", ["vipformer-tiny", "vipformer-small", "vipformer-base"])
def test_flash_attention_takes_every_layer(name, device):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("FlashAttention needs sm_80")
    network = pointel.create(name, "pretrain", device=device, attention_dropout=0.1).network
    side = models.model_spec(name).architecture.image_size
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        points, images = torch.rand(2, 1024, 3).to(device), torch.rand(2, 3, side, side).to(device)
        (network.train()(points).sum() + network.image(images).sum()).backward()
    assert all(value.grad.isfinite().all() for value in network.encoder.parameters())
