import json
import shutil

import numpy as np
import pytest
import torch
from helpers import KINDS, TOY, cloud, json_lines, same_weights, save, write_classes

import pointel
from pointel import PointelError
from pointel.config import PretrainSettings, TrainSettings, validated, with_recipe
from pointel.models import with_architectures
from pointel.tasks.classification import ClassLearner
from pointel.training import schedule, trainer
from pointel.training.optim import Optimiser, orthogonalise


def history(run):
    return json_lines((run / "history.jsonl").read_text())


def test_a_run_learns_and_holds_all_that_it_needs(trained, shapes):
    model = pointel.load(trained)
    assert {file.name for file in trained.glob("[!.]*")} == {
        "config.json",
        "model.safetensors",
        "history.jsonl",
        "metrics.json",
        "splits.json",
        "test-outputs.safetensors",
    }
    assert json.loads((trained / "config.json").read_text())["format_version"] == 3
    assert [row["epoch"] for row in history(trained)] == list(range(1, 16))
    assert [p.label for p in model.predict([cloud(kind, 99) for kind in KINDS])] == list(KINDS)
    scores = pointel.evaluate(model, shapes)
    assert scores["count"] == 6 and scores.items() >= model.metrics["test"].items()


def test_the_seed_decides_the_weights_and_leaves_the_callers_generator(shapes, tmp_path):
    before = torch.get_rng_state()
    a, b, c = (
        pointel.train(shapes, tmp_path / name, epochs=2, seed=seed, **TOY)
        for name, seed in zip("abc", (1, 1, 2))
    )
    assert same_weights(a, b) and not same_weights(a, c)
    assert torch.get_rng_state().equal(before)


def test_validation_picks_the_checkpoint_and_the_test_is_scored_once(shapes, tmp_path, monkeypatch):
    scores, seen, tested = iter([0.2, 0.9, 0.5]), [], []

    def validate(task, _):
        seen.append(task.network.head[-1].weight.clone())
        return {task.monitor: next(scores)}

    monkeypatch.setattr(ClassLearner, "validate", validate)
    monkeypatch.setattr(
        ClassLearner, "test", lambda t, _: tested.append(t.network.head[-1].weight.clone())
    )
    pointel.train(shapes, tmp_path, epochs=3, **TOY)
    model = pointel.load(tmp_path)
    assert model.metrics["chosen"]["epoch"] == 2 and len(tested) == 1
    assert model.network.head[-1].weight.equal(seen[1]) and tested[0].equal(seen[1])


def test_without_validation_the_last_weights_are_kept(shapes, tmp_path):
    metrics = pointel.train(shapes, tmp_path, epochs=2, val_fraction=0, **TOY).metrics
    assert metrics["shapes"] == {"train": 30, "val": 0, "test": 6}
    assert metrics["chosen"]["epoch"] == 2


def test_minutes_fit_the_whole_schedule(shapes, tmp_path, monkeypatch):
    """On a clock of our own, where the first step takes 20 s and each other half a second."""
    now, rates, step = [0.0], [], trainer.Trainer._step

    def slow_step(self, rate):
        now[0] += 0.5 if rates else 20
        rates.append(rate)
        return step(self, rate)

    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr(trainer.Trainer, "_step", slow_step)
    pointel.train(shapes, tmp_path, minutes=1, **TOY)
    peak = TrainSettings().learning_rate
    assert 55 < now[0] < 60
    assert max(rates) == pytest.approx(peak, rel=0.05) and rates[-1] < peak / 20


def test_a_budget_that_is_already_spent_still_gives_a_model(shapes, tmp_path, capsys):
    assert pointel.train(shapes, tmp_path, minutes=1e-6, batch_size=8, **TOY).metrics["steps"] == 1
    assert "under one epoch" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("epoch", "rate"),
    [
        (0, 0),
        (2.5, 5e-4),
        (5, 1e-3),
        (52.5, 5e-4),
        (99.999, 0),
        (105, 6e-4),
        (205, 3.6e-4),
        (300, 0),
    ],
)
def test_the_papers_schedule(epoch, rate):
    kind = with_architectures(PretrainSettings)
    recipe = with_recipe(kind, {"recipe": "vipformer-pretrain"})
    settings = validated(kind, recipe)
    assert schedule.learning_rate(settings, epoch / 300) == pytest.approx(rate, abs=1e-9)


def test_adamw_equals_torchs():
    ours, theirs = torch.nn.Linear(20, 20, bias=False), torch.nn.Linear(20, 20, bias=False)
    theirs.load_state_dict(ours.state_dict())
    optimiser = Optimiser(ours, TrainSettings(optimiser="adamw", learning_rate=0.01))
    reference = torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=0.05)
    for gradient in torch.randn(3, 20, 20):
        ours.weight.grad, theirs.weight.grad = gradient, gradient.clone()
        optimiser.step()
        reference.step()
    torch.testing.assert_close(ours.weight, theirs.weight)


@pytest.mark.parametrize("shape", [(2, 16, 48), (2, 48, 16)])
def test_muon_evens_out_singular_values(shape):
    matrices = torch.randn(shape) * 100
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalise(matrices) - left @ right, 2).max() < 0.35


def test_a_loss_that_is_not_finite_stops_the_run(shapes, tmp_path):
    with pytest.raises(PointelError, match=r"stopped being finite.*learning_rate="):
        pointel.train(shapes, tmp_path, epochs=20, learning_rate=1e30, **TOY)
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"epoch": 3}, "unknown setting 'epoch' .did you mean 'epochs'"),
        ({"model": "vipformer-huge"}, "unknown model 'vipformer-huge'"),
        ({"epochs": 1, "minutes": 1}, "not both"),
        ({"val_fraction": 1}, "val_fraction is 1"),
        ({"points": 16, "model": "vipformer-tiny"}, "points is 16"),
        ({"heads": 3}, "multiple of heads"),
        ({"device": "toaster"}, "device 'toaster' cannot be used"),
        ({"recipe": "nope"}, "nope: no such file"),
        ({"freeze": True}, "freeze needs init"),
        ({"inputs": ["colour"]}, "has no colour"),
    ],
)
def test_bad_settings_are_named_before_anything_is_written(shapes, tmp_path, settings, cause):
    with pytest.raises(PointelError, match=cause):
        pointel.train(shapes, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_bad_data_is_named_before_anything_is_written(tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"

    def refused(cause):
        with pytest.raises(PointelError, match=cause):
            pointel.train(data, run, **TOY)
        assert not run.exists()

    refused("data: no such file")
    data.mkdir()
    refused("data: holds no shapes")
    save(data / "a.npy", cloud())
    refused("data: has no labels")
    save(data / "ball/a.npy", cloud(seed=1))
    refused("only one class, 'ball'")
    write_classes(data, 4)
    (data / "rod/cut.ply").write_text("ply\n")
    save(data / "disc/dot.npy", np.ones((5, 3)))
    refused(r"(?s)2 unreadable files.*dot\.npy: all its points coincide.*cut\.ply.*skip_bad=True")
    shapes = pointel.train(data, run, epochs=1, skip_bad=True, **TOY).metrics["shapes"]
    assert sum(shapes.values()) == 13


def test_a_recipe_lies_between_defaults_and_flags(shapes, tmp_path):
    recipe = tmp_path / "mine.toml"
    recipe.write_text("minutes = 9\nbatch-size = 4\nseed = 3\n")
    pointel.train(shapes, tmp_path / "run", recipe=recipe, epochs=1, seed=5, **TOY)
    saved = json.loads((tmp_path / "run/config.json").read_text())["settings"]
    assert [saved[name] for name in ("minutes", "epochs", "batch_size", "seed")] == [None, 1, 4, 5]
    recipe.write_text("speed = 11\n")
    with pytest.raises(PointelError, match=r"mine\.toml: unknown setting 'speed'"):
        pointel.train(shapes, tmp_path / "other", recipe=recipe)


def test_size_as_an_input_tells_apart_what_shape_cannot(tmp_path):
    for seed in range(24):
        size = ["small", "large"][seed % 2]
        save(tmp_path / f"data/{size}/{seed}.npy", cloud("ball", seed) * [1, 5][seed % 2])
    pointel.train(tmp_path / "data", tmp_path / "run", epochs=15, inputs=["size"], **TOY)
    predictions = pointel.load(tmp_path / "run").predict([cloud(seed=50), cloud(seed=50) * 5])
    assert [p.label for p in predictions] == ["small", "large"]


def test_up_is_saved_with_the_model_and_can_be_overridden(shapes, tmp_path):
    pointel.train(shapes, tmp_path, epochs=0, up="x", **TOY)
    assert pointel.load(tmp_path).prepare(cloud("rod"))[0].std(0).argmax() == 1
    assert pointel.load(tmp_path, up="z").prepare(cloud("rod"))[0].std(0).argmax() == 2


def test_init_replaces_the_head_and_freeze_keeps_the_encoder(pretrained, trained, shapes, tmp_path):
    two = shutil.copytree(shapes, tmp_path / "two", ignore=shutil.ignore_patterns("disc"))
    for source, unused in (pretrained, ["adapter", "image"]), (trained, ["head"]):
        model = pointel.train(two, tmp_path / source.name, init=source, freeze=True, epochs=2)
        encoder = pointel.load(source).network.encoder
        assert model.classes == ["ball", "rod"]
        assert model.metrics["init"] == {
            "run": str(source),
            "loaded_parameters": sum(value.numel() for value in encoder.parameters()),
            "new": ["head"],
            "unused": unused,
        }
        torch.testing.assert_close(
            model.network.encoder.state_dict(), encoder.state_dict(), atol=0, rtol=0
        )


def test_init_may_have_fewer_layers_but_not_another_width(pretrained, shapes, tmp_path):
    deeper = pointel.train(shapes, tmp_path / "a", init=pretrained, depth=2, epochs=1)
    assert deeper.metrics["init"]["new"] == ["encoder.transformer.1", "head"]
    for other in {"dim": 32}, {"heads": 4}:
        with pytest.raises(PointelError, match="leave the model and its inputs to init="):
            pointel.train(shapes, tmp_path / "b", init=pretrained, **other)
    with pytest.raises(PointelError, match="leave out freeze=True"):
        pointel.train(shapes, tmp_path / "b", init=pretrained, depth=2, freeze=True)


def test_tensorboard_gets_the_history(shapes, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    pointel.train(shapes, tmp_path, epochs=2, tensorboard=True, **TOY)
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx(
        [r["loss"] for r in history(tmp_path)]
    )
