"""What each worker of a real job does for test_workers.py. It saves what it found."""

import sys
from pathlib import Path

import torch
from backbones import CONVNEXT, SMALL
from helpers import TOY

import pointel
from pointel.config import Preparation, PretrainSettings
from pointel.data.dataset import Dataset
from pointel.data.splits import Splits
from pointel.models.fused import optimize
from pointel.models.vipformer.patch_embed import PatchEmbedding
from pointel.runtime.distributed import World
from pointel.tasks.contrastive import ContrastiveLearner

JOINED = 6


def own_share(batch, workers):
    return batch.chunk(workers.size)[workers.rank]


def contrastive_gradient(data, workers):
    model = pointel.create("vipformer-tiny", "pretrain", precision="float32", **TOY)
    dataset = Dataset.open(data, Preparation(points=64))
    splits, settings = Splits([0], [], []), PretrainSettings(precision="float32")
    task = ContrastiveLearner(model.config, dataset, splits, settings).eval()
    torch.manual_seed(0)
    first, second, images = (
        own_share(torch.randn(JOINED, *shape), workers) for shape in [(64, 3), (64, 3), (3, 48, 48)]
    )
    wrapped = workers.wrap(task)
    wrapped(torch.cat([first, second]), images)["loss"].backward()
    return {name: value.grad for name, value in task.named_parameters()}


def shared_batch_statistics(workers):
    """The folded norms share statistics themselves, as they do on GPUs."""
    torch.manual_seed(0)
    embedding = torch.nn.SyncBatchNorm.convert_sync_batchnorm(optimize(PatchEmbedding(3, 8, 16)))
    rows = own_share(torch.randn(JOINED, 5, 3), workers).clone().requires_grad_()
    embedding(rows).square().sum().backward()
    gradients = torch.cat(workers.map(lambda _: rows.grad, range(workers.size)))
    return {"rows": gradients, "variance": embedding.mixed_norm.running_var}


def with_image_models(shapes, parts, weights, out):
    """Every worker must end with the same model."""
    settings = {"weights": weights, "epochs": 2, "batch_size": 4, "device": "cpu", "report": False}
    segmenter = pointel.train(
        parts,
        out / "p2p",
        task="segment",
        model=f"p2p:{CONVNEXT}",
        head_width=16,
        **SMALL | settings,
    )
    views = pointel.train(
        shapes, out / "views", model=f"views:{CONVNEXT}", image_size=32, **settings
    )
    return [dict(model.network.state_dict()) for model in (segmenter, views)]


def findings(data, run):
    workers = World("cpu")
    return {
        "gradient": contrastive_gradient(data, workers),
        "statistics": shared_batch_statistics(workers),
        "embeddings": torch.from_numpy(pointel.embed(run, data, precision="float32")),
        "scores": [
            pointel.evaluate(run, data, protocol=protocol, ways=2, shots=3)
            for protocol in ("test", "linear", "few-shot")
        ],
    }


if __name__ == "__main__":
    *arguments, out = map(Path, sys.argv[2:])
    found = (
        findings(*arguments) if sys.argv[1] == "findings" else with_image_models(*arguments, out)
    )
    torch.save(found, out / f"{World('cpu').rank}.pt")
