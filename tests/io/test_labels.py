"""Part labels, wherever users keep them."""

import json
from collections import Counter

import numpy as np
import pytest

from pointel.errors import PointelError
from pointel.io import (
    UNLABELLED,
    Shape,
    from_array,
    label_files,
    part_labels,
    possible_labels,
    read,
)

ROWS = 200
RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal(size=(ROWS, 3))
NORMALS = POINTS / np.linalg.norm(POINTS, axis=1, keepdims=True)
RGB = RANDOM.integers(0, 256, (ROWS, 3))
IDS = np.arange(ROWS) % 3 * 5
ZEROS = np.zeros(ROWS, np.uint8)
LAS = {"intensity": IDS, "return_number": IDS, "user_data": IDS, "point_source_id": IDS}
# A quad, a triangle and a pentagon: 7 vertices, 3 polygons and 6 triangles.
HOUSE = (
    "OFF\n7 3 0\n0 0 0\n2 0 0\n2 2 0\n0 2 0\n1 3 0\n2 -1 1\n0 -1 1\n"
    "4 0 1 2 3\n3 3 2 4\n5 0 6 5 1 2\n"
)


def cloud(**fields):
    return Shape(POINTS, fields=fields)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"scalar_Label": IDS * 1.0, "instance": IDS, "red": IDS}, "scalar_Label"),
        ({"partId": IDS, "part_confidence": IDS}, "partId"),
        ({"label": ZEROS, "cluster": IDS}, "label"),
        ({"region": IDS, "depth": POINTS[:, 0], "id": np.arange(ROWS)}, "region"),
        ({"region": ZEROS}, "region"),
        ({"label": IDS, "label_name": IDS.astype(str)}, "label"),
        (LAS | {"classification": IDS % 2, "label": ZEROS}, "label"),
        (LAS | {"classification": IDS % 2}, "classification"),
        (LAS | {"classification": ZEROS + 6}, "classification"),
        (LAS | {"classification": ZEROS + 1, "tree": IDS}, "tree"),
        (LAS | {"classification": ZEROS}, None),
        ({"Classification": ZEROS}, "Classification"),
        (dict.fromkeys(["R", "nx", "GpsTime", "confidence", "original_red_2"], IDS), None),
        (dict.fromkeys(["las:pointSourceId", "returnIndex", "scan_angle", "laser_id"], IDS), None),
        (dict.fromkeys(["scalar_Scan_Angle_Rank", "timeStamp", "Reflectivity", "Echo"], IDS), None),
        ({"scalar_Original_cloud_index": IDS}, "scalar_Original_cloud_index"),
        ({"Original cloud index": IDS, "region": IDS}, "region"),
        ({}, None),
    ],
)
def test_field_found_unaided(fields, expected):
    found = part_labels(cloud(**fields), "a.ply")
    assert (found and found.field) == expected
    if found:
        assert found.ids.dtype == np.int64 and not found.on_faces
        assert found.ids.tolist() == fields[expected].tolist()


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([IDS], "column4"),
        ([NORMALS, IDS], "column7"),
        ([NORMALS, ZEROS], "column7"),
        ([RGB, IDS], "column7"),
        ([RGB, IDS * 20], "column7"),
        ([RGB / 255, IDS % 2], "column7"),
        ([RGB, NORMALS, IDS], "column10"),
        ([POINTS[:, 0], IDS], "column5"),
        ([RGB[:, 0]], None),
        ([RGB[:, 0] // 10], None),
        ([np.floor(POINTS[:, 0] * 2)], "column4"),
        ([RGB[:, 0] // 10, IDS], "column5"),
        ([POINTS[:, 0]], None),
        ([IDS, IDS, IDS], None),
        ([RGB, ZEROS + 255], None),
        ([IDS - 900, RGB], None),
        ([IDS, RGB // 64 * 64], None),
    ],
)
def test_columns_without_a_header(columns, expected):
    found = part_labels(from_array(np.column_stack([POINTS, *columns]), "a"), "a")
    assert (found and found.field) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"label": IDS, "part": IDS},
        {"classification": IDS, "label": IDS},
        {"region": IDS, "material": ZEROS},
    ],
)
def test_several_candidates_are_named(fields):
    listed = ", ".join(map(repr, fields))
    with pytest.raises(PointelError, match=f"^a.ply: .*{listed}.*label_field="):
        part_labels(cloud(**fields), "a.ply")


@pytest.mark.parametrize("rows", [4, 8, 20, 60])
def test_a_short_files_intensity_is_no_label(rows):
    table = np.column_stack([POINTS, RGB[:, 0] // 8 + 100])[:rows]
    shape = from_array(table, "a")
    assert part_labels(shape, "a") is None
    assert possible_labels(shape) == ["column4"]


def test_no_data_in_a_forest_tile(real_data):
    ids = part_labels(read(real_data / "tiles" / "MixedConifer.laz"), "a", field="treeID").ids
    assert UNLABELLED in ids and len(np.unique(ids)) == 205 + 1


def test_named_field():
    shape = cloud(scalar_My_parts=IDS, label=ZEROS, Label=IDS)
    assert part_labels(shape, "a", field="my parts").field == "scalar_My_parts"
    assert part_labels(shape, "a", field="Label").ids.tolist() == IDS.tolist()
    with pytest.raises(PointelError, match=r"a: .*no field 'seg'.*'scalar_My_parts', 'label'"):
        part_labels(shape, "a", field="seg")


def test_one_name_on_vertices_and_faces():
    shape = Shape(POINTS, np.array([[0, 1, 2]]), {"label": IDS}, {"label": np.array([4])})
    with pytest.raises(PointelError, match="'label', 'face:label'"):
        part_labels(shape, "a")
    assert not part_labels(shape, "a", field="label").on_faces
    assert part_labels(shape, "a", field="face:label").ids.tolist() == [4]


def test_any_ids_and_empty_cells(read_as):
    shape = read_as(".csv", "x,y,z,part\n0,0,0,-7\n0,0,1,\n0,1,0,9000000000.0\n1,0,0,nan\n")
    assert part_labels(shape, "a").ids.tolist() == [-7, UNLABELLED, 9_000_000_000, UNLABELLED]


@pytest.mark.parametrize(
    ("value", "cause"),
    [(0.5, "whole"), (np.inf, "whole"), (1e17, "large"), (2**63, "large"), ("wing", "whole")],
)
def test_values_that_are_no_ids(value, cause):
    with pytest.raises(PointelError, match=f"^a: its field 'label' .* row 1.*{cause}"):
        part_labels(cloud(label=np.full(ROWS, value)), "a")


def test_face_array_in_an_archive(tmp_path):
    np.savez(tmp_path / "a.npz", points=POINTS, faces=[[0, 1, 2, 3]], face_labels=[8])
    ids, on_faces, field = part_labels(read(tmp_path / "a.npz"), "a")
    assert (ids.tolist(), on_faces, field) == ([8, 8], True, "face_labels")


@pytest.fixture
def with_seg(tmp_path):
    def labels(text):
        path = tmp_path / "a.b.off"
        path.write_text(HOUSE)
        (tmp_path / "a.b.Seg").write_bytes(text.encode())
        return part_labels(read(path), "a.b.off", str(path))

    return labels


@pytest.mark.parametrize(
    ("text", "ids", "on_faces"),
    [
        ("1\n" * 6 + f"{2**62 + 1}", [1] * 6 + [2**62 + 1], False),
        ("\ufeff4\r\n-5.0\r\n6\r\n\r\n", [4, 4, -5, 6, 6, 6], True),
        ("1\n2\n3\n4\n5\n6\n", [1, 2, 3, 4, 5, 6], True),
        ("1\n\n3\nnan\n5\n\n\n", [1, UNLABELLED, 3, UNLABELLED, 5, UNLABELLED, UNLABELLED], False),
    ],
)
def test_seg_file(with_seg, text, ids, on_faces):
    found = with_seg(text)
    assert (found.ids.tolist(), found.on_faces, found.field) == (ids, on_faces, ".seg")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n2\n", "2 labels but a.b.off has 7 points and 3 polygons and 6 triangles"),
        ("1\n2 3\n4\n", "'2 3' in row 2"),
        ("1\n2\n4.5\n", "4.5 in row 3"),
    ],
)
def test_bad_seg_file(with_seg, text, message):
    with pytest.raises(PointelError, match=rf"a\.b\.Seg: .*{message}"):
        with_seg(text)


def test_seg_in_a_sibling_folder(tmp_path):
    path, seg = str(tmp_path / "points" / "x.pts"), tmp_path / "points_label" / "x.seg"
    assert label_files(path) == []
    seg.parent.mkdir()
    seg.write_text("2\n" * ROWS)
    assert label_files(path) == [str(seg)]
    shape = cloud(label=IDS)
    assert set(part_labels(shape, "x", path).ids) == {2}
    assert set(part_labels(shape, "x", path, ".seg").ids) == {2}
    assert set(part_labels(shape, "x", path, "label").ids) == {0, 5, 10}


def test_samples(real_data, subtests):
    folder = real_data / "formats"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        if "refuse" in expected:
            continue
        with subtests.test(name):
            found = part_labels(read(folder / name), name, str(folder / name))
            if "label_field" in expected:
                assert found.field == expected["label_field"]
                assert Counter(map(str, found.ids)) == expected["label_counts"]
            else:
                assert found is None or found.field.lower() == "classification"


def test_shapenetpart_text(real_data):
    paths = sorted((real_data / "shapenetpart_text").glob("0*/*.txt"))
    assert len(paths) == 4
    for path in paths:
        assert part_labels(read(path), "a").ids.tolist() == np.loadtxt(path)[:, 6].tolist()
