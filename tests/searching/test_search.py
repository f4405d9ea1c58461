import json
import os
import shutil

import numpy as np
import pytest
import torch
from backbones import VIT
from helpers import TOY, cloud, json_lines, save, write_classes
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import pointel
from pointel import PointelError
from pointel.searching import building, cosines


@pytest.fixture
def data(tmp_path):
    return write_classes(tmp_path / "data", each=4)


@pytest.fixture
def embedded(monkeypatch):
    """How many shapes indexing embeds, call by call."""
    counts, infer = [], building.infer
    monkeypatch.setattr(building, "infer", lambda m, p: counts.append(len(p)) or infer(m, p))
    return counts


def test_search_is_exact(trained, data, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(cosines, "_SCORES_AT_ONCE", 10)
    code, out, _ = cli("index", trained, data, "--out", tmp_path / "index", "--json")
    assert code == 0 and json_lines(out)[0]["count"] == 12
    queries = [save(tmp_path / f"{kind}.npy", cloud(kind, 77)) for kind in ("rod", "disc")]
    rows = json_lines(cli("search", tmp_path / "index", *queries, "--top", 4, "--json")[1])
    names, known = pointel.load(trained).embed_named(data)
    for row, query, vector in zip(rows, queries, pointel.embed(trained, queries), strict=True):
        scores = known @ vector / np.linalg.norm(known, axis=1) / np.linalg.norm(vector)
        best = np.argsort(-scores)[:4]
        assert row["query"] == str(query)
        assert [match["name"] for match in row["matches"]] == [names[i] for i in best]
        assert [match["score"] for match in row["matches"]] == pytest.approx(scores[best], abs=1e-5)
    assert len(pointel.search(tmp_path / "index", queries[0], top=99)[0].matches) == 12


def test_an_update_does_only_what_changed(trained, data, tmp_path, embedded, monkeypatch):
    def update(inputs):
        embedded.clear()
        counts = pointel.index(trained, inputs, tmp_path / "index")
        return [counts[key] for key in ("count", "added", "changed", "removed")], sum(embedded)

    assert update(data) == ([12, 12, 0, 0], 12)
    written = (tmp_path / "index").stat().st_mtime_ns
    monkeypatch.chdir(data)
    assert update(".") == ([12, 0, 0, 0], 0) and (tmp_path / "index").stat().st_mtime_ns == written
    before = (data / "rod/00.npy").stat()
    os.utime(
        save(data / "rod/00.npy", cloud("ball", 50)), ns=(before.st_atime_ns, before.st_mtime_ns)
    )
    (data / "disc/01.npy").unlink()
    (data / "disc/02.npy").rename(data / "disc/moved.npy")
    # Files that are not named again are kept, and still follow their changes.
    assert update(save(tmp_path / "new.npy", cloud("rod", 51))) == ([11, 1, 1, 2], 2)
    assert update(data) == ([12, 1, 0, 0], 1)
    (match,) = pointel.search(tmp_path / "index", cloud("ball", 50), top=1)[0].matches
    assert match.name == str(data / "rod/00.npy") and match.score == pytest.approx(1, abs=1e-5)
    assert update([cloud("rod", 52), cloud("rod", 53)])[0] == [14, 2, 0, 0]
    assert update(cloud("rod", 52)) == ([14, 0, 0, 0], 0)
    update(cloud("rod", 54))
    assert pointel.search(tmp_path / "index", cloud("rod", 54))[0].matches[0].name == "input 2"


def test_the_wrong_model_is_refused_and_the_right_one_is_kept(trained, pretrained, data, tmp_path):
    run, index = shutil.copytree(trained, tmp_path / "run"), tmp_path / "index"
    pointel.index(run, data, index)
    before, expected = index.read_bytes(), pointel.search(index, cloud())
    for model, settings in (pretrained, {}), (run, {"up": "y"}):
        with pytest.raises(PointelError, match="was made with another model"):
            pointel.index(model, data, index, **settings)
    shutil.rmtree(run)
    assert index.read_bytes() == before and pointel.search(index, cloud()) == expected
    assert pointel.index(pretrained, data, index, overwrite=True)["added"] == 12


def test_a_failed_write_leaves_the_index(trained, data, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    pointel.index(trained, data / "rod", tmp_path / "index")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(PointelError, match="No space left"):
        pointel.index(trained, data, tmp_path / "index")
    assert len(pointel.Index(tmp_path / "index")) == 4 and not list(tmp_path.glob(".*.partial"))


def test_files_that_are_no_index(trained, data, tmp_path):
    index = tmp_path / "index"
    with pytest.raises(PointelError, match="no such index"):
        pointel.search(index, cloud())
    pointel.index(trained, data, index)
    whole = index.read_bytes()
    for content in b"my notes", whole[:-9], (trained / "model.safetensors").read_bytes():
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(PointelError, match=r"is no pointel index|is damaged"):
            pointel.index(trained, data, tmp_path / "other", overwrite=len(content) < 99)
        assert (tmp_path / "other").read_bytes() == content
    with safe_open(index, "pt") as file:
        note = json.loads(file.metadata()["pointel_index"]) | {"format_version": 99}
    save_file(load_file(index), tmp_path / "later", {"pointel_index": json.dumps(note)})
    with pytest.raises(PointelError, match="format version 99"):
        pointel.Index(tmp_path / "later")


def test_bad_files_are_reported_and_the_rest_done(trained, data, tmp_path, cli):
    (data / "bad.ply").write_text("ply")
    code, out, _ = cli("index", trained, data, "--out", tmp_path / "index", "--json")
    assert code == 1 and [row.get("count") for row in json_lines(out)] == [None, 12]
    code, out, _ = cli(
        "search", tmp_path / "index", data / "bad.ply", data / "rod/00.npy", "--json"
    )
    assert code == 1 and ["matches" in row for row in json_lines(out)] == [True, False]
    assert "ask for one match" in cli("search", tmp_path / "index", data / "rod", "--top", 0)[2]


def test_a_threshold_groups_by_score(data, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(cosines, "_SCORES_AT_ONCE", 25)
    rod = cloud("rod", 1)
    save(data / "a.xyz", rod[::-1] * 25.4 + 1000)
    save(data / "z.npy", rod + np.random.default_rng(0).normal(size=rod.shape) * 1e-5)
    model = pointel.create("vipformer-tiny", **TOY | {"points": 100})
    pointel.index(model, data, tmp_path / "index")
    (group,) = json_lines(
        cli("duplicates", tmp_path / "index", "--threshold", 0.999999, "--json")[1]
    )
    found = {group["query"], *(match["name"] for match in group["matches"])}
    assert found == {str(data / name) for name in ("a.xyz", "rod/01.npy", "z.npy")}
    (group,) = pointel.duplicates(tmp_path / "index")
    assert [group.query, group.matches[0].name] == [str(data / "rod/01.npy"), str(data / "z.npy")]
    with pytest.raises(PointelError, match="leave it out"):
        pointel.duplicates(tmp_path / "index", 0.9, mirrored=True)
    assert len(pointel.duplicates(tmp_path / "index", -1)[0].matches) == 13


def test_saved_results_keep_names_as_text(weights, data, tmp_path, monkeypatch):
    monkeypatch.chdir(data)
    save(data / "=<b>1+1.npy", cloud("rod", 60))
    pointel.index(f"views:{VIT}", ["rod", "=<b>1+1.npy"], tmp_path / "index", weights=weights(VIT))
    (data / "rod/00.npy").unlink()
    for suffix in "csv", "html", "json":
        pointel.search(tmp_path / "index", "=<b>1+1.npy", out=tmp_path / f"found.{suffix}")
    assert (tmp_path / "found.csv").read_text().splitlines()[1].startswith("'=<b>1+1.npy,1,'=<b>")
    page = (tmp_path / "found.html").read_text()
    assert "=&lt;b&gt;1+1.npy" in page and "<b>1+1" not in page and "data:image/" in page
    assert len(json.loads((tmp_path / "found.json").read_text())[0]["matches"]) == 5


def test_retrieval_scores_worked_out_by_hand(shapes, monkeypatch, tmp_path):
    from pointel.evaluation import protocols

    angles = {"a/train/0": 0, "b/train/1": 10, "a/train/2": 20, "a/test/3": 1, "b/test/4": 19}
    for name in angles:
        save(tmp_path / f"{name}.npy", cloud(seed=int(name[-1])))

    def embed(_, cache, rows, world):
        turns = torch.tensor([angles[cache.entries[row].name[:-4]] for row in rows]).deg2rad()
        return torch.stack([turns.cos(), turns.sin()], 1).numpy()

    monkeypatch.setattr(protocols, "infer_rows", embed)
    scores = pointel.evaluate(pointel.create("vipformer-tiny"), tmp_path, protocol="retrieval")
    assert scores["accuracy"] == 1 / 2
    assert scores["mean_average_precision"] == pytest.approx(((1 + 2 / 3) / 2 + 1 / 2) / 2)


def test_an_index_of_a_self_contained_run_needs_nothing_else(weights, data, tmp_path):
    file = shutil.copy(weights(VIT), tmp_path / "w.safetensors")
    pointel.create(f"views:{VIT}", weights=file).save(tmp_path / "run", self_contained=True)
    pointel.index(tmp_path / "run", data / "rod", tmp_path / "index")
    file.unlink(), shutil.rmtree(tmp_path / "run")
    assert pointel.search(tmp_path / "index", cloud("rod", 2))[0].matches[0].name.endswith("02.npy")


def test_results_never_replace_an_indexed_file(trained, tmp_path):
    np.savetxt(tmp_path / "a.csv", cloud(), delimiter=",")
    pointel.index(trained, tmp_path / "a.csv", tmp_path / "index")
    with pytest.raises(PointelError, match="is one of the inputs"):
        pointel.duplicates(tmp_path / "index", out=tmp_path / "a.csv")
