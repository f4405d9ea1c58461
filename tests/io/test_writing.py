"""Labelled files, read back by us and by other libraries."""

import csv
import json

import numpy as np
import pytest
import trimesh

from pointel.errors import PointelError
from pointel.io import (
    LABELLED_SUFFIXES,
    UNLABELLED,
    Shape,
    added_names,
    attribute,
    part_labels,
    read,
    write_labelled,
)
from pointel.io.shape import Crs

ROWS = 40
POINTS = np.random.default_rng(0).normal(size=(ROWS, 3)) + np.array([5e5, 4e6, 100])
LABELS = np.arange(ROWS) % 4 * 100 - 1
CONFIDENCE = np.linspace(0, 1, ROWS, dtype=np.float32)
COLOURS = (np.arange(3 * ROWS).reshape(ROWS, 3) * 2).astype(np.uint8)
EXACT = [".ply", ".csv", ".npz"]
every_format = pytest.mark.parametrize("suffix", sorted(LABELLED_SUFFIXES))


@pytest.fixture
def written(tmp_path):
    def write(suffix, shape, labels=LABELS, **options):
        out = tmp_path / f"out{suffix}"
        write_labelled(out, shape, labels, CONFIDENCE, unlabelled=-1, **options)
        return out

    return write


@every_format
def test_round_trip(written, suffix):
    codes = ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"]
    fields = {f"as_{code}": (np.arange(ROWS) * 1.1).astype(code) for code in codes}
    fields["as_f8"][3] = np.nan
    back = read(written(suffix.upper(), Shape(POINTS, fields=fields), names={99: "wing"}))
    np.testing.assert_allclose(back.points, POINTS, rtol=0, atol=0 if suffix in EXACT else 1e-9)
    for name, values in (fields | {"confidence": CONFIDENCE}).items():
        np.testing.assert_array_equal(back.fields[name], values)
        assert suffix == ".csv" or back.fields[name].dtype == values.dtype
    assert back.fields["label"].tolist() == LABELS.tolist()


@every_format
def test_large_ids_and_wide_types(written, suffix):
    labels = LABELS * 2**33
    fields = {"seen": LABELS > 0, "half": CONFIDENCE.astype("f2"), "count": LABELS.astype(">i8")}
    back = read(written(suffix, Shape(POINTS, fields=fields), labels))
    assert part_labels(back, "out").ids.tolist() == labels.tolist()
    assert all((back.fields[name] == values).all() for name, values in fields.items())


@every_format
def test_earlier_labels_stay(written, suffix):
    shape = Shape(POINTS, fields={"scalar_Label": LABELS + 7})
    assert added_names(shape) == ("predicted_label", "confidence")
    once = read(written(suffix, shape))
    assert added_names(once) == ("predicted_label_2", "predicted_confidence")
    twice = read(written(suffix, once, LABELS + 1))
    for field, shift in [("label", 7), ("predicted_label", 0), ("predicted_label_2", 1)]:
        known = LABELS + shift != -1
        assert (part_labels(twice, "out", field=field).ids == LABELS + shift)[known].all()


@every_format
@pytest.mark.parametrize("names", [("red", "green", "blue"), ("R", "G", "B")])
def test_colours(written, suffix, names):
    own = dict(zip(names, 255 - COLOURS.T))
    back = read(written(suffix, Shape(POINTS, fields=own), colours=COLOURS))
    np.testing.assert_allclose(attribute(back, "colour") * 255, COLOURS, atol=1e-3)
    assert all((back.fields[f"original_{name}"] == own[name]).all() for name in names)


@pytest.mark.parametrize("suffix", EXACT)
def test_rows_that_are_not_finite_stay(written, suffix):
    points = POINTS.copy()
    points[0], points[5] = np.nan, [np.inf, -np.inf, 1e-300]
    np.testing.assert_array_equal(read(written(suffix, Shape(points))).points, points)


@pytest.mark.parametrize("suffix", [".ply", ".npz"])
@pytest.mark.parametrize("count", [5, ROWS])
def test_faces(written, suffix, count):
    faces = (np.arange(count)[:, None] + [0, 2, 1]) % ROWS
    truth = np.arange(count, dtype=np.uint16)
    back = read(written(suffix, Shape(POINTS, faces, face_fields={"label": truth})))
    assert back.faces.tolist() == faces.tolist()
    assert list(back.fields) == ["predicted_label", "confidence"]
    np.testing.assert_array_equal(back.face_fields["label"], truth, strict=True)


def test_ply_as_viewers_need_it(written):
    fields = {"a b\nend_header": LABELS, "x": CONFIDENCE, "intensity": CONFIDENCE}
    shape = Shape(POINTS, np.array([[0, 1, 2]]), fields, {"red": np.array([9], np.uint8)})
    out = written(".ply", shape, colours=COLOURS, names={99: "left\nwing"})
    assert out.read_bytes().partition(b"end_header\n")[0].decode().splitlines()[2:] == [
        "comment label -1 unlabelled",
        "comment label 99 left_wing",
        "element vertex 40",
        *(f"property double {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        "property int a_b_end-header",
        "property float original_x",
        "property float scalar_intensity",
        "property int label",
        "property float confidence",
        "element face 1",
        "property list uchar int vertex_indices",
        "property uchar original_red",
    ]
    mesh = trimesh.load(out, process=False)
    assert (mesh.vertices == POINTS).all() and mesh.faces.tolist() == [[0, 1, 2]]
    assert (mesh.visual.vertex_colors[:, :3] == COLOURS).all()


def test_csv_keeps_text_as_text(written):
    notes = np.resize(['a;b, "c"', "=1+1", "", "é"], ROWS)
    out = written(".csv", Shape(POINTS, fields={"=sum(1,2)": LABELS, "a;b\n": notes}))
    header, *rows = csv.reader(out.read_text("utf-8").splitlines())
    assert header == ["x", "y", "z", "'=sum(1,2)", "a_b_", "label", "confidence"]
    expected = ['a;b, "c"', "'=1+1", "", "é"]
    assert [row[4] for row in rows[:4]] == read(out).fields["a_b_"][:4].tolist() == expected


def test_csv_with_numbers_for_names(written):
    back = read(written(".csv", Shape(POINTS, fields=dict.fromkeys(["4", "5", "6"], LABELS))))
    assert list(back.fields) == ["4", "5", "6", "label", "confidence"]


def test_npz_names(written):
    fields = dict.fromkeys(["file", "Faces", "../up"], LABELS)
    with np.load(written(".npz", Shape(POINTS, fields=fields), names={99: "wing"})) as archive:
        assert archive.files[:4] == ["points", "file", "original_Faces", ".._up"]
        legend = json.loads(archive["legend"].item())
    assert legend == {"field": "label", "unlabelled": -1, "names": {"99": "wing"}}


@pytest.mark.parametrize(
    ("suffix", "shape", "message"),
    [
        (".obj", Shape(POINTS), r"\.ply, \.las"),
        (".ply", Shape(POINTS[1:]), r"'labels' has the shape \[40\]"),
        (".ply", Shape(POINTS, fields={"id": LABELS + 2**60}), r"'id'.*\.npz"),
        (".ply", Shape(POINTS, fields={"note": np.full(ROWS, "a")}), r"words.*'note'.*\.csv"),
        (".las", Shape(POINTS, fields={"note": np.full(ROWS, "a")}), r"words.*'note'.*\.csv"),
        (".csv", Shape(POINTS, fields={"note": np.full(ROWS, "a\nb")}), r"'note'.*\.npz"),
        (".las", Shape(POINTS, fields={"é" * 17: LABELS}), r"32 bytes.*\.ply"),
        (".laz", Shape(np.r_[POINTS[1:], [[np.nan] * 3]]), r"not finite.*\.ply"),
        (".laz", Shape(np.r_[POINTS[1:], [[1e30] * 3]]), r"would move.*\.ply"),
    ],
)
def test_refusals_leave_the_old_file(written, tmp_path, suffix, shape, message):
    old = tmp_path / f"out{suffix}"
    old.write_text("old")
    with pytest.raises(PointelError, match=rf"out\{suffix}: .*{message}"):
        written(suffix, shape)
    assert list(tmp_path.iterdir()) == [old] and old.read_text() == "old"


@every_format
def test_samples(real_data, tmp_path, subtests, suffix):
    folder, out = real_data / "formats", tmp_path / f"out{suffix}"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        if "refuse" in expected or ("rows" in expected and suffix not in EXACT):
            continue
        with subtests.test(name):
            shape = read(folder / name)
            labels = np.arange(len(shape.points)) % 3
            write_labelled(out, shape, labels, np.ones(len(labels), np.float32), unlabelled=-1)
            back = read(out)
            slack = 0 if suffix in EXACT else np.ptp(shape.points, axis=0).max() * 1e-9
            np.testing.assert_allclose(back.points, shape.points, rtol=0, atol=slack)
            assert back.up == shape.up
            for kind in "colour", "intensity":
                if (values := attribute(shape, kind)) is not None:
                    np.testing.assert_allclose(attribute(back, kind), values, atol=1 / 255)
            for key, values in shape.fields.items():
                kept = back.fields.get(f"original_{key}", back.fields.get(key))
                np.testing.assert_array_equal(kept, values)
            assert (part_labels(back, name, field=added_names(shape)[0]).ids == labels).all()


@every_format
@pytest.mark.parametrize(
    "fields",
    [
        {"rgb": (COLOURS @ [2**16, 2**8, 1] + 255 * 2**24).astype("u4").view("f4")},
        {"rgba": (COLOURS @ [2**16, 2**8, 1]).astype("u4")},
        dict(zip(["red", "green", "blue"], COLOURS.T / 255)),
        dict(zip(["red", "green", "blue"], COLOURS.T.astype("u2") * 257)),
        dict(zip(["R", "G", "B"], COLOURS.T * 1.0)),
    ],
)
def test_own_colour_is_written_as_viewers_expect_it(written, suffix, fields):
    back = read(written(suffix, Shape(POINTS, fields=fields)))
    np.testing.assert_allclose(attribute(back, "colour") * 255, COLOURS, atol=1e-3)
    if suffix in (".ply", ".las", ".laz"):
        expected = COLOURS[:, 0] if suffix == ".ply" else COLOURS[:, 0] * np.uint16(257)
        np.testing.assert_array_equal(back.fields["red"], expected, strict=True)


@every_format
@pytest.mark.parametrize("name", ["intensity", "scalar_Intensity", "reflectance", "column4"])
@pytest.mark.parametrize("values", [CONFIDENCE, LABELS - 2000.0, LABELS + 1])
def test_intensity_is_kept(written, suffix, name, values):
    back = read(written(suffix, Shape(POINTS, fields={name: values})))
    assert attribute(back, "intensity")[:, 0].tolist() == values.tolist()
    assert suffix not in (".las", ".laz") or np.ptp(back.fields["intensity"]) >= 300


@every_format
def test_up_axis_units_and_missing_values_are_kept(written, suffix):
    crs = Crs("projected", 0.3048)
    shape = Shape(POINTS, fields={"tree": LABELS}, up="y", crs=crs, no_data={"tree": 99})
    back = read(written(suffix, shape))
    assert (back.up, back.crs) == ("y", crs) and not any("pointel" in key for key in back.fields)
    assert part_labels(back, "out", field="tree").ids[:3].tolist() == [-1, UNLABELLED, 199]
