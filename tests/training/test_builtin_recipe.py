"""The command that rebuilds the packaged encoder, at toy size."""

import numpy as np
import pytest
import torch
from backbones import VIT
from helpers import cloud
from safetensors.torch import load_file

import pointel
from pointel import PointelError
from pointel.models.builtin.encoder import STATISTICS
from pointel.runtime.run_dir import BUILTIN, RunFolder
from pointel.training.builtin import corpus
from pointel.training.builtin.__main__ import rebuild
from pointel.training.builtin.learner import part_contrast, unoriented
from pointel.training.builtin.recipe import Recipe
from pointel.training.trainer import Trainer


@pytest.fixture
def recipe(weights):
    toy = {"dim": 24, "depth": 1, "epochs": 3, "batch_size": 4}
    teacher = {"teacher": f"views:{VIT}", "weights": str(weights(VIT))}
    return Recipe(settings=Recipe().settings | toy | teacher, shards=2, designs_in_shard=2)


def test_a_resumed_build_gives_the_weights_of_an_unbroken_one(recipe, tmp_path, monkeypatch):
    rebuild(recipe, tmp_path / "a", tmp_path / "unbroken")
    save = Trainer._save

    def save_and_stop(trainer):
        save(trainer)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_save", save_and_stop)
        rebuild(recipe, tmp_path / "b", tmp_path / "resumed")
    monkeypatch.delattr(corpus, "generate")  # the shards on disk must serve
    rebuild(recipe, tmp_path / "b", tmp_path / "resumed")
    unbroken, resumed = (RunFolder(tmp_path / name) for name in ("unbroken", "resumed"))
    assert unbroken.weights_digest() == resumed.weights_digest()
    assert np.isfinite(pointel.load(resumed.path).embed([cloud("rod", 0)])).all()
    built, shipped = (load_file(folder / STATISTICS) for folder in (resumed.path, BUILTIN))
    assert built.keys() == shipped.keys() and built["network"].shape == (2, 48)
    with pytest.raises(PointelError, match="another recipe"):
        rebuild(recipe.model_copy(update={"shards": 3}), tmp_path / "b", tmp_path / "resumed")


def test_the_packaged_weights_have_the_recipes_sizes_and_fit_the_wheel():
    folder = RunFolder(BUILTIN)
    sizes, settings = folder.read_config()[0].architecture.model_dump(), Recipe().settings
    assert all(sizes[name] == settings[name] for name in sizes.keys() & settings.keys())
    assert folder.weights.stat().st_size < 8e6


def test_part_contrast_is_least_when_tokens_tell_their_parts():
    parts = torch.tensor([[0, 1, 2], [2, 0, 1]])
    assert part_contrast(torch.eye(3)[parts], parts, 0.1) < 1e-3
    assert part_contrast(torch.eye(3).expand(2, 3, 3), parts, 0.1) > 5


def test_a_normal_and_its_opposite_are_one_target():
    normals = torch.tensor([[1.0, 2, 2], [-1, -2, -2], [2, 1, -2]])
    targets = unoriented(normals)
    assert torch.allclose(targets[0] @ targets.T, torch.tensor([1.0, 1, 0]), atol=1e-6)
