import numpy as np
import pytest
from tiles import count_reads, tile_arrays, write_tile

import pointel
from pointel import PointelError, io
from pointel.config import Preparation
from pointel.data import objects
from pointel.data.dataset import Dataset
from pointel.data.inputs import list_inputs, read_source
from pointel.data.layouts.detect import list_data
from pointel.data.tile import Tile

SIX = [1, 2, 3, 4, 5, 6]


def tile_of(points, ids, **more):
    return Tile(io.Shape(points, fields={"scalar_TreeID": ids}, **more), "treeid", "tile")


@pytest.mark.parametrize(
    "no_data", [-1, -9999, 0, 255, 65_535, 2**32 - 1, np.nan, np.inf, 1.7976931348623157e308]
)
def test_usual_no_data_values_are_no_object(no_data):
    tile = tile_of(*tile_arrays(no_data=no_data))
    assert (tile.ids, tile.too_small) == (SIX, {99: 3})


def test_a_declared_no_data_value_is_no_object():
    assert tile_of(*tile_arrays(no_data=50), no_data={"scalar_TreeID": 50}).ids == SIX


@pytest.mark.parametrize("offset", [-1, 249, 65_529, -100, 2**60])
def test_such_a_value_is_an_object_where_it_marks_one(offset):
    points, ids = tile_arrays()
    ids = np.where(np.isin(ids, SIX), ids + offset, -1)
    assert tile_of(points, ids).ids == [each + offset for each in SIX]


def test_an_object_is_its_own_rows_with_their_fields():
    points, ids = tile_arrays()
    tile = tile_of(points, ids.astype(np.float32))
    assert np.array_equal(tile.cut(4).points, points[ids == 4])
    assert (tile.cut(4).fields["scalar_TreeID"] == 4).all()


def test_unusable_points_do_not_count_towards_an_object():
    points, ids = tile_arrays()
    points[np.flatnonzero(ids == 2)[5:]] = np.nan
    assert tile_of(points, ids).too_small == {2: 5, 99: 3}


def test_ids_may_be_words_but_not_fractions():
    points, ids = tile_arrays()
    assert tile_of(points, np.array([f"t{i}" if i > 0 else "NA" for i in ids])).ids[0] == "t1"
    with pytest.raises(PointelError, match="whole numbers or names"):
        tile_of(points, ids + 0.5)
    with pytest.raises(PointelError, match=r"no field 'pole'.*'tree'"):
        Tile(io.Shape(points, fields={"tree": ids}), "pole", "tile")


@pytest.fixture
def assembly(tmp_path):
    """Three tetrahedra, of which the first two share a vertex."""
    corners = np.vstack([np.zeros(3), np.eye(3), -2 * np.eye(3), 5 + np.eye(4, 3)])
    lines = [f"v {x} {y} {z}" for x, y, z in corners]
    for name, (a, b, c, d) in {
        "bolt": (1, 2, 3, 4),
        "nut": (1, 5, 6, 7),
        "cap": (8, 9, 10, 11),
    }.items():
        lines += [
            f"g {name}",
            f"f {a} {b} {c}",
            f"f {a} {b} {d}",
            f"f {a} {c} {d}",
            f"f {b} {c} {d}",
        ]
    (tmp_path / "parts.obj").write_text("\n".join(lines))
    return tmp_path / "parts.obj"


def test_the_groups_of_a_mesh_are_its_parts(assembly):
    whole, sources = io.read(assembly), list_inputs(assembly, "group")
    assert [source.content.object.name for source in sources] == ["bolt", "nut", "cap"]
    nut = read_source(sources[1])
    assert len(nut.points) == 4
    assert np.array_equal(nut.points[nut.faces], whole.points[whole.faces[4:8]])
    (table := assembly.with_name("t.csv")).write_text("file,object,label\nparts.obj,Nut,small\n")
    assert [entry.name for entry in list_data(table, "group").entries] == [
        f"parts.obj#{sources[1].content.object.id}"
    ]


def test_ids_on_vertices_split_a_mesh_too(assembly):
    whole = io.read(assembly)
    ids = (whole.points.min(1) >= 5).astype(int)
    tile = Tile(io.Shape(whole.points, whole.faces, {"part": ids}), "part", "mesh")
    assert [len(tile.cut(each).faces) for each in tile.ids] == [8, 4]


def test_each_tile_is_read_once_or_twice_however_many_objects_it_has(tmp_path, monkeypatch):
    tiles = [str(write_tile(tmp_path / f"{name}.npz", first=at)) for at, name in enumerate("ab")]
    reads = count_reads(monkeypatch)
    assert len(Dataset.open(tmp_path, Preparation(points=64), objects="tree").entries) == 12
    assert reads == tiles
    monkeypatch.setattr(objects, "_MOST_KEPT_POINTS", 0)
    reads.clear()
    assert len([read_source(source) for source in list_inputs(tmp_path, "tree")]) == 12
    assert reads == tiles * 2


@pytest.mark.parametrize("column", ["object", "Object ID", "tree"])
def test_a_table_labels_objects(tmp_path, column):
    write_tile(tmp_path / "a.npz")
    rows = "a.npz;2;disc\na.npz;1,0;ball\na.npz;99;rod\na.npz;3;\n"
    (tmp_path / "labels.csv").write_text(f"file;{column};label\n{rows}")
    listed = {e.name: e.label for e in list_data(tmp_path / "labels.csv", "tree").entries}
    assert listed == {"a.npz#1": "ball", "a.npz#2": "disc", "a.npz#3": None}
    in_folder = {e.name: e.label for e in list_data(tmp_path, "tree").entries}
    assert in_folder == listed | dict.fromkeys(["a.npz#4", "a.npz#5", "a.npz#6"])


@pytest.mark.parametrize(
    ("rows", "field", "message"),
    [
        ("a.npz,1,x\na.npz,2,y", None, "objects within files.*objects="),
        ("a.npz,1,x\na.npz,70,y", "tree", "line 3: .*no object '70'"),
        ("a.npz,1,x\na.npz,1.0,y", "tree", "line 3: a.npz#1 is listed before"),
        ("a.npz,,x", "tree", "line 2: has a label but no object"),
    ],
)
def test_a_faulty_table_of_objects_is_refused(tmp_path, rows, field, message):
    write_tile(tmp_path / "a.npz")
    (tmp_path / "t.csv").write_text(f"file,object,label\n{rows}\n")
    with pytest.raises(PointelError, match=message):
        list_data(tmp_path / "t.csv", field)


def test_inspect_counts_the_objects(tmp_path, cli):
    tile = write_tile(tmp_path / "a.npz")
    found = pointel.inspect(tile, objects="tree")
    assert (found["objects"], found["too_small"], found["points_in_no_object"]) == (6, [99], 203)
    assert "objects: 6" in cli("inspect", tile, "--objects", "tree")[1]
    np.save(tmp_path / "plain.npy", np.eye(3))
    found = pointel.inspect(tmp_path, objects="tree")
    assert found["count"] == 6
    assert "no field 'tree'" in found["unreadable"][0]


def test_the_trees_of_a_real_tile(real_data):
    found = pointel.inspect(real_data / "tiles/MixedConifer.laz", objects="treeID")
    assert (found["objects"], len(found["too_small"])) == (198, 7)


def test_listed_objects_keep_the_split_of_their_tiles_folder(tmp_path):
    points = np.random.default_rng(0).normal(size=(40, 3))
    for split in "train", "test":
        (tmp_path / split).mkdir()
        np.savez(tmp_path / split / "tile.npz", points=points, thing=1 + np.arange(40) // 20)
    (tmp_path / "labels.csv").write_text(
        "file,object,label\ntrain/tile.npz,1,a\ntest/tile.npz,1,a\n"
    )
    entries = list_data(tmp_path, "thing").entries
    assert [e.split for e in entries] == [e.name.partition("/")[0] for e in entries] and entries
