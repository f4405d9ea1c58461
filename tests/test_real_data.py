"""The public sets, where $POINTEL_DATA holds them."""

import numpy as np
from helpers import TOY
from scipy.spatial import cKDTree

import pointel
from pointel.data.layouts.detect import list_data


def test_modelnet40_is_listed_whole(real_data):
    entries = list_data(real_data / "modelnet40").entries
    splits = [entry.split for entry in entries]
    assert (splits.count("train"), splits.count("test")) == (9843, 2468)
    assert len({entry.label for entry in entries}) == 40


def test_a_mesh_and_its_benchmark_cloud_prepare_alike(real_data):
    model = pointel.create("vipformer-tiny", classes=2)
    entries = list_data(real_data / "modelnet40").entries
    sofas = [e.row for e in entries if e.label == "sofa" and e.name.startswith("ply_data_test0")]
    clouds = model.prepare(real_data / "modelnet40/ply_data_test0.h5")[sofas]
    distances = [
        min(cKDTree(mesh).query(cloud[:200])[0].mean() for cloud in clouds)
        for mesh in model.prepare(real_data / "modelnet10_meshes/sofa/test")
    ]
    assert min(distances) < 0.045  # about the spacing of 1,024 points


def test_lidar_objects_are_learned(real_data, tmp_path):
    scores = pointel.train(real_data / "lidar_objects", tmp_path, epochs=15).metrics["test"]
    assert scores["count"] == 40 and scores["accuracy"] >= 0.9


def test_shapenet_renders_are_paired_and_pretrain(real_data, tmp_path):
    entries = list_data(real_data / "shapenet_render").entries
    assert [(len(entry.pictures), entry.up) for entry in entries] == [(24, "y")] * 3
    assert all(entry.name[-20:-4] in path for entry in entries for path in entry.pictures)
    model = pointel.pretrain(real_data / "shapenet_render", tmp_path, epochs=2, **TOY)
    assert np.isfinite(model.metrics["chosen"]["cmc"])


def test_every_sample_format_is_embedded_or_refused(real_data):
    refused = []
    model = pointel.create("vipformer-tiny", classes=2)
    files = [f for f in (real_data / "formats").glob("*.*") if f.suffix != ".json"]
    embeddings = model.embed(files, lambda name, _: refused.append(name.rpartition("/")[2]))
    assert sorted(refused) == ["own_all_duplicates.xyz", "own_truncated.las"]
    assert len(embeddings) == len(files) - 2 and np.isfinite(embeddings).all()
