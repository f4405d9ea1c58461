import json

import numpy as np
import pytest
from helpers import TOY, cloud, json_lines, save
from sklearn import metrics
from tiles import tile_arrays, write_tile

import pointel
from pointel import PointelError, io
from pointel.tasks.conformal import fit_margin, with_interval


def blobs(count, seed, largest=30):
    """Clouds of any size and slenderness, and their heights."""
    random = np.random.default_rng(seed)
    sizes = np.exp(random.uniform(0, np.log(largest), count))
    clouds = [
        cloud("ball", 1000 * seed + i, 200) * [1, 1, random.uniform(0.3, 2)] * size
        for i, size in enumerate(sizes)
    ]
    return clouds, np.array([np.ptp(points[:, 2]) for points in clouds])


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, (clouds, heights) = tmp_path_factory.mktemp("heights"), blobs(40, 0)
    for index, points in enumerate(clouds):
        save(folder / f"{index}.npy", points)
    rows = [
        f"{index}.npy;{height:.4f}".replace(".", ",").replace(",", ".", 1)
        for index, height in enumerate(heights)
    ]
    (folder / "heights.csv").write_text("\n".join(["file;height <m>", *rows]))
    return folder / "heights.csv"


@pytest.fixture(scope="module")
def solved(table, tmp_path_factory):
    run = tmp_path_factory.mktemp("solved")
    pointel.train(table, run, task="regress", inputs=["size"], points=128)
    return run


@pytest.fixture(scope="module")
def tuned(table, tmp_path_factory):
    run = tmp_path_factory.mktemp("tuned")
    pointel.train(table, run, task="regress", inputs=["size"], epochs=10, batch_size=8, **TOY)
    return run


@pytest.mark.parametrize("kind", ["solved", "tuned"])
def test_new_shapes_get_their_values_and_the_usual_scores(kind, request):
    run, (clouds, heights) = request.getfixturevalue(kind), blobs(20, 1)
    found = pointel.predict(run, clouds)
    values, scores = [each.value for each in found], pointel.evaluate(run, (clouds, heights))
    assert scores["r2"] == pytest.approx(metrics.r2_score(heights, values), abs=1e-3)
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(heights, values), rel=1e-2)
    assert scores["rmse"] ** 2 == pytest.approx(
        metrics.mean_squared_error(heights, values), rel=2e-2
    )
    assert scores["r2"] > 0.8
    assert all(each.low < each.value < each.high for each in found)
    assert scores["coverage"] >= 0.7


def test_a_length_is_predicted_far_past_the_training_sizes(solved):
    (points,), (height,) = blobs(1, 2)
    assert pointel.predict(solved, 100 * points)[0].value == pytest.approx(100 * height, rel=0.5)


@pytest.mark.parametrize("count", [3, 9, 50])
@pytest.mark.parametrize("is_log", [False, True])
def test_intervals_hold_nine_values_in_ten(count, is_log):
    errors = np.random.default_rng(0).normal(size=(500, count + 20))
    held = []
    for values in np.exp(errors) if is_log else 1 + errors:
        margin = fit_margin(np.ones(count), values[:count], is_log)
        _, low, high = with_interval(np.ones(20), margin, is_log).T
        held.append((low <= values[count:]) & (values[count:] <= high))
    assert 0.88 <= np.mean(held) <= 0.93


@pytest.mark.parametrize("model", [{"points": 128}, {"epochs": 0, **TOY}])
def test_it_says_when_size_is_needed(table, tmp_path, cli, model):
    flags = [word for name, value in model.items() for word in (f"--{name}", value)]
    code, _, messages = cli("train", table, "--task", "regress", "--out", tmp_path, *flags)
    assert code == 0
    assert "--inputs size" in messages


def test_a_value_that_size_does_not_change_needs_no_size(tmp_path):
    clouds, heights = blobs(30, 3)
    slenderness = heights / [np.ptp(points[:, 0]) for points in clouds] - 1  # some are negative
    model = pointel.train((clouds, slenderness), tmp_path, task="regress", points=128)
    assert "gain_from_size" not in model.metrics["head"]
    assert model.metrics["test"]["r2"] > 0.5


def test_values_are_printed_and_saved(solved, table, tmp_path, cli):
    file = table.with_name("0.npy")
    (row,) = json_lines(cli("predict", solved, file, "--json", "--out", tmp_path / "out.csv")[1])
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "file,value,low,high",
        f"{file},{row['value']},{row['low']},{row['high']}",
    ]
    assert "90% interval" in cli("predict", solved, file)[1]
    assert cli("eval", solved, table)[1].startswith("MAE ")


@pytest.mark.parametrize("suffix", [".laz", ".ply", ".npz"])
def test_a_tile_gets_its_objects_values(tuned, tmp_path, suffix):
    out = tmp_path / f"out{suffix}"
    found = pointel.predict(tuned, write_tile(tmp_path / "tile.npz"), objects="tree", out=out)
    values = {each.object: each.value for each in found}
    expected = [values.get(each, np.nan) for each in tile_arrays()[1].tolist()]
    assert np.allclose(io.read(out).fields["value"], expected, equal_nan=True)


def test_the_report_plots_each_scored_shape(solved, tmp_path):
    page = pointel.report(solved, out=tmp_path / "report.html").read_text("utf-8")
    embedded = json.loads(page.partition('id="embedded">')[2].partition("</script>")[0])
    (scatter,) = (
        f for f in embedded["figures"] if f["layout"]["xaxis"].get("title") == {"text": "true"}
    )
    assert len(scatter["data"][1]["x"]) == 40
    assert "height &lt;m&gt;" in page


def test_an_export_gives_the_value_and_its_interval(tuned, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, clouds = pointel.load(tuned, precision="float32"), blobs(2, 4)[0]
    pointel.export(model, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    values = session.run(["value"], {"points": model.prepare(clouds)})[0][:, 0]
    interval = json.loads(session.get_modelmeta().custom_metadata_map["interval"])
    highs = [each.high for each in model.predict(clouds)]
    assert values * interval["factor"] + interval["offset"] == pytest.approx(highs, rel=1e-3)


def test_fine_tuning_can_add_size_to_what_the_encoder_saw(trained, table, tmp_path):
    model = pointel.train(table, tmp_path, task="regress", init=trained, inputs=["size"], epochs=0)
    points = cloud("rod")
    assert np.allclose(model.embed(points), pointel.embed(trained, points), atol=0.05)


def test_measurements_are_refused_as_classes(table, tmp_path):
    relabelled = table.with_name("classes.txt")
    relabelled.write_text(table.read_text().replace("height <m>", "label"))
    for data in relabelled, blobs(6, 0):
        with pytest.raises(PointelError, match='task="regress"'):
            pointel.train(data, tmp_path, **TOY)
