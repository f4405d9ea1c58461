"""trimesh and laspy objects give what their files give."""

import laspy
import numpy as np
import pytest
import trimesh
from helpers import TOY, cloud

import pointel
from pointel import PointelError, io
from pointel.io.objects import as_shape

COLOURS = np.random.default_rng(0).integers(0, 256, (100, 4), np.uint8)


def scan():
    data = laspy.create(point_format=7, file_version="1.4")
    data.header.vlrs.append(laspy.VLR("survey", 7, record_data=b"kept"))
    data.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("survey", 8, record_data=b"last")])
    data.add_extra_dim(laspy.ExtraBytesParams("part", "i4"))
    data.xyz = cloud() + 1000
    data.red, data.green, data.blue = COLOURS.T[:3]
    data.part = np.arange(100)
    return data


@pytest.mark.parametrize("suffix", ["ply", "glb", "laz"])
def test_an_object_is_prepared_as_its_file_is(suffix, tmp_path):
    file = tmp_path / f"shape.{suffix}"
    if suffix == "laz":
        scan().write(file)
    elif suffix == "ply":
        trimesh.PointCloud(cloud(), COLOURS).export(file)
    else:
        scene, box = trimesh.Scene(), trimesh.creation.box((1, 2, 3))
        box.visual.vertex_colors = COLOURS[:8]
        scene.add_geometry(box, transform=trimesh.transformations.translation_matrix([4, 0, 1]))
        scene.add_geometry(box.copy())
        scene.export(file)
    loaded = laspy.read(file) if suffix == "laz" else trimesh.load(file)
    model = pointel.create("vipformer-tiny", points=128, inputs=["colour"])
    np.testing.assert_allclose(model.prepare(loaded), model.prepare(file), atol=1e-5)
    assert len(model.prepare([loaded, loaded])) == 2


def test_fields_and_face_colours_are_kept(tmp_path):
    box = trimesh.creation.box()
    box.visual.face_colors = [255, 0, 0, 255]
    box.face_attributes["part"], box.vertex_attributes["heat"] = np.arange(12), np.arange(8.0)
    for item in box, trimesh.Scene(box):
        shape = as_shape(item, "box")
        assert shape.face_fields["part"].tolist() == list(range(12)) and "heat" in shape.fields
        assert (io.attribute(shape, "colour") == [1, 0, 0]).all()
    assert io.attribute(as_shape(trimesh.creation.box(), "box"), "colour") is None
    assert as_shape(trimesh.PointCloud(cloud()), "cloud").fields == {}
    ids, sure = np.arange(100), np.ones(100, np.float32)
    io.write_labelled(tmp_path / "a.ply", io.Shape(cloud()), ids, sure, unlabelled=-1)
    assert (as_shape(trimesh.load(tmp_path / "a.ply"), "a").fields["label"] == ids).all()
    assert (as_shape(scan().points[:5], "chunk").fields["part"] == ids[:5]).all()


def test_labelled_laspy_data_keeps_its_header(tmp_path):
    model = pointel.create("vipformer-tiny", "segment", ["a", "b"], head_width=16, **TOY)
    data = scan()
    pointel.predict(model, data, out=tmp_path / "out.las")
    written = laspy.read(tmp_path / "out.las")
    assert written.vlrs.get_by_id("survey")[0].record_data == b"kept"
    assert written.evlrs[0].record_data == b"last" and (written.X == data.X).all()
    assert "label" not in data.point_format.dimension_names


@pytest.mark.parametrize("empty", [trimesh.Scene, trimesh.Trimesh, laspy.create])
def test_an_empty_object_is_refused(empty):
    with pytest.raises(PointelError, match="thing: it holds no points"):
        as_shape(empty(), "thing")
