"""Files from the formats' own projects."""

import json
from collections import Counter

import numpy as np
import pytest

from pointel.errors import PointelError
from pointel.io import UNLABELLED, attribute, part_labels, part_names, read, write_labelled


def check(path, expected):
    if expected.get("refuse_stage") == "read":
        with pytest.raises(PointelError, match="truncated"):
            read(path)
        return
    shape = read(path)
    assert shape.points.dtype == np.float64
    assert all(values.shape == (len(shape.points),) for values in shape.fields.values())
    if "refuse" in expected:
        return
    finite = shape.points[np.isfinite(shape.points).all(axis=1)]
    box = [expected["bbox_min"], expected["bbox_max"]]
    np.testing.assert_allclose([finite.min(0), finite.max(0)], box, rtol=0, atol=expected["atol"])
    if expected["kind"] == "cloud":
        assert shape.faces is None
        assert len(finite) == expected["points"]
        assert len(shape.points) == expected.get("rows", expected["points"])
    else:
        a, b, c = shape.points[shape.faces.T]
        assert len(shape.faces) == expected["faces"]
        area = np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2
        assert area == pytest.approx(
            expected["area"], rel=1e-5 if "draco" not in path.name else 1e-3
        )
    if "label_field" in expected:
        labels, counts = np.unique(shape.fields[expected["label_field"]], return_counts=True)
        assert dict(zip(map(str, map(int, labels)), counts)) == expected["label_counts"]


def test_every_sample_gives_its_expected_values(real_data, subtests):
    folder = real_data / "formats"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        with subtests.test(name):
            check(folder / name, expected)


@pytest.mark.parametrize(
    ("name", "colour"),
    [
        ("pdal_autzen.pts", [52, 70, 64]),
        ("trimesh_points_cloudcompare.xyz", [117, 73, 49]),
        ("own_slash_header.txt", [200, 90, 40]),
        ("pyntcloud_diamond_color.off", [255, 0, 0]),
    ],
)
def test_first_colour(real_data, name, colour):
    found = attribute(read(real_data / "formats" / name), "colour")
    np.testing.assert_allclose(found[0] * 255, colour, atol=1e-3)


def check_export(path, expected, out):
    check(path, expected)
    shape = read(path)
    if "colour_mean" in expected:
        mean = attribute(shape, "colour").mean(axis=0)
        np.testing.assert_allclose(mean, expected["colour_mean"], atol=1e-3)
    if "part_counts" in expected:
        ids = part_labels(shape, "a", str(path)).ids
        assert Counter(map(str, ids[ids != UNLABELLED])) == expected["part_counts"]
    if "part_sizes" in expected:
        labels = part_labels(shape, "a", field="group" if "part_names" in expected else "colour")
        assert sorted(Counter(labels.ids).values()) == expected["part_sizes"]
        names = part_names(shape, labels).values()
        assert set(names) == set(expected.get("part_names", names))
    if "round_trip" in expected:
        out, rows = out.with_suffix(expected["round_trip"]["suffix"]), len(shape.points)
        write_labelled(out, shape, np.zeros(rows, int), np.ones(rows), unlabelled=-1)
        back = read(out)
        assert back.up == shape.up
        for kind in "colour", "intensity":
            if (values := attribute(shape, kind)) is not None:
                np.testing.assert_allclose(attribute(back, kind), values, atol=1e-6)
        if expected["round_trip"]["keeps"] == "viewer colour":
            mean = back.fields["red"].mean() / 65_535
            assert mean == pytest.approx(expected["colour_mean"][0], abs=1e-3)


def test_every_export_gives_its_expected_values(real_data, tmp_path, subtests):
    folder = real_data / "exports"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        with subtests.test(name):
            if expected.get("may_refuse"):
                with pytest.raises(PointelError, match="header"):
                    read(folder / name)
            else:
                check_export(folder / name, expected, tmp_path / "out")
