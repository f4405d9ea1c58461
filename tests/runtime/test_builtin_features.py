"""The labelling loop embeds each shape of a folder once, across commands."""

import numpy as np
import pytest
from helpers import cloud, save, write_classes

import pointel
from pointel.models.builtin.encoder import Builtin
from pointel.runtime import feature_cache


@pytest.fixture
def embedded(monkeypatch):
    counts, features = [], Builtin.features
    monkeypatch.setattr(
        Builtin, "features", lambda own, x: (counts.append(len(x)), features(own, x))[1]
    )
    return counts


def test_a_second_run_embeds_only_what_has_changed(tmp_path, embedded):
    data = write_classes(tmp_path / "data", 4)
    first = pointel.train(data, tmp_path / "first", points=128)
    count = sum(embedded)
    embedded.clear()
    second = pointel.train(data, tmp_path / "second", points=128)
    assert sum(embedded) < count / 2
    shapes = [cloud("rod", 50), cloud("disc", 51)]
    assert first.predict(shapes) == second.predict(shapes)

    groups = pointel.cluster(data, clusters=3)
    embedded.clear()
    assert pointel.cluster(data, clusters=3) == groups and not embedded
    save(next(data.glob("*/*.npy")), cloud("ball", 52))
    pointel.cluster(data, clusters=3)
    assert sum(embedded) > 0


def test_a_private_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("POINTEL_CACHE", str(tmp_path))
    monkeypatch.setattr(feature_cache, "_MOST_PRIVATE", 4)
    encoder = pointel.load("builtin").network.encoder
    cache = feature_cache.FeatureCache(encoder, lambda x: x[:, 0], is_private=True)
    for points in np.arange(10 * 6, dtype=np.float32).reshape(5, 2, 2, 3):
        np.testing.assert_array_equal(cache(points), points[:, 0])
    assert len(list(tmp_path.glob("*/*.npz"))) == 2
