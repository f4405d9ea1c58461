import itertools

import h5py
import numpy as np
import pytest
from helpers import KINDS, cloud, save, write_classes
from PIL import Image

import pointel
from pointel import PointelError
from pointel.data.layouts.detect import list_data


def listed(path):
    return {entry.name: (entry.label, entry.split) for entry in list_data(path).entries}


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("0 0 0\n1 2 3\n")
    return root


def write_set(path, labels, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["data"] = np.array(
            [cloud("rod", len(path.name) * 99 + i, 2048) for i in range(len(labels))]
        )
        file.update({"label": labels, **more})


@pytest.mark.parametrize(
    "expected",
    [
        {"nut/a.xyz": ("nut", None), "螺栓/deep/b.XYZ": ("螺栓", None)},
        {"nut/train/a.xyz": ("nut", "train"), "nut/Test/a.xyz": ("nut", "test")},
        {"Train/nut/a.xyz": ("nut", "train"), "valid/nut/b.xyz": ("nut", "val")},
        {"car/a.xyz": ("car", None), "train/a.xyz": ("train", None)},
        {"car/a.xyz": ("car", None), "train/tram/a.xyz": ("train", None)},
        {"car/test/a.xyz": ("car", "test"), "train/test/a.xyz": ("train", "test")},
        {"train/train/a.xyz": ("train", "train"), "test/train/a.xyz": ("train", "test")},
        {"valid/a.xyz": ("valid", None), "invalid/a.xyz": ("invalid", None)},
        {"nut/a.xyz": ("nut", None), "val/nut/a.xyz": ("nut", "val")},
        {"sign/notice-board-1.txt": ("sign", None)},
        {"a.xyz": (None, None), "b.txt": (None, None)},
    ],
)
def test_folder_layouts(tmp_path, expected):
    assert listed(touch(tmp_path, *expected)) == expected


def test_other_files_are_passed_over(tmp_path):
    touch(tmp_path, "nut/a.xyz", "nut/b.xyz", "nut/c.xyz", "nut/d.txt", "nut/._a.xyz", ".DS_Store")
    touch(tmp_path, "__MACOSX/nut/a.xyz", "nut/README.txt", "Thumbs.db")
    (tmp_path / "nut/how these were made.txt").write_text("Scanned on 3 May\nwith a rotary table\n")
    (tmp_path / "results.csv").write_text("file,label,probability\nnut/a.xyz,nut,0.9\n")
    (tmp_path / "nut/loop").symlink_to(tmp_path)
    assert list(listed(tmp_path)) == ["nut/a.xyz", "nut/b.xyz", "nut/c.xyz", "nut/d.txt"]


def test_cross_linked_folders_are_read_once_under_their_own_names(tmp_path):
    data = touch(tmp_path / "data", *(f"{name}/a.xyz" for name in "abcde"))
    for source, target in itertools.permutations("abcde", 2):
        (data / source / target).symlink_to(data / target)
    for name in "f", "g":
        (data / name).symlink_to(touch(tmp_path / "outside", "a.xyz"))
    (data / "a/up").symlink_to(tmp_path)
    assert listed(data) == {f"{name}/a.xyz": (name, None) for name in "abcdef"}


def test_a_link_to_itself_is_a_bad_file_or_passed_over(tmp_path):
    write_classes(tmp_path, 1)
    for name in "loop", "rod/loop.ply", "rod/loop.txt", "loop.csv":
        (tmp_path / name).symlink_to(tmp_path / name)
    report = pointel.inspect(tmp_path)
    assert report["count"] == 3 and "loop" in report["passed_over"]
    assert any("loop.ply" in fault for fault in report["unreadable"])
    model = pointel.create("vipformer-tiny", classes=2)
    for name in "loop", "loop/a.ply", "rod/loop.ply":
        for use in pointel.inspect, model.prepare:
            with pytest.raises(PointelError, match="loop"):
                use(tmp_path / name)


def test_a_broken_file_in_a_set_of_text_clouds_is_reported(tmp_path):
    write_classes(tmp_path, 2, "{kind}/{seed}.txt")
    (tmp_path / "rod/9.txt").write_text("not a cloud")
    (fault,) = pointel.inspect(tmp_path)["unreadable"]
    assert "9.txt" in fault


def test_splits_that_lie_too_deep_are_not_mixed(tmp_path):
    with pytest.raises(PointelError, match="too deep"):
        list_data(touch(tmp_path, "v1/nut/train/a.xyz", "v1/nut/test/a.xyz"))


def test_a_split_of_unknown_name_is_not_learned_as_a_class(tmp_path):
    with pytest.raises(PointelError, match="holdout: looks like a split"):
        list_data(touch(tmp_path, "train/nut/a.xyz", "holdout/nut/a.xyz"))


def test_a_table_in_the_folder_overrides_the_folders_names(tmp_path):
    touch(tmp_path, "day1/a.xyz", "day2/b.xyz", "day2/c.xyz")
    (tmp_path / "t.csv").write_text(
        "file,label,x,y,z\nday1/a.xyz,nut,1,2,3\nday2/b.xyz,bolt,4,5,6\n"
    )
    labels = {name: label for name, (label, _) in listed(tmp_path).items()}
    assert labels == {"day1/a.xyz": "nut", "day2/b.xyz": "bolt", "day2/c.xyz": None}
    assert pointel.inspect(tmp_path / "t.csv")["layout"] == "table"
    (tmp_path / "t.csv").write_bytes("file,label\nday1/a.xyz,écrou\n".encode("cp1252"))
    with pytest.raises(PointelError, match="not UTF-8"):
        list_data(tmp_path)


def test_folders_without_shapes_and_broken_flat_text_are_reported(tmp_path):
    touch(tmp_path, "a.txt", "b.txt", "cad/part.dwg")
    (tmp_path / "empty").mkdir()
    (tmp_path / "c.txt").write_text("not a cloud")
    report = pointel.inspect(tmp_path)
    assert report["passed_over"] == ["cad/", "empty/", "cad/part.dwg"]
    assert len(report["unreadable"]) == 1


def test_numbered_hdf5_files_are_one_set_with_their_own_labels(tmp_path):
    write_set(tmp_path / "part0.h5", [0, 1])
    write_set(tmp_path / "part1.h5", [1])
    assert [label for label, _ in listed(tmp_path).values()] == ["0", "1", "1"]
    model = pointel.create("vipformer-tiny", classes=2)
    assert len(model.prepare([tmp_path / "part0.h5", tmp_path])) == 5


def test_table(tmp_path):
    table = tmp_path / "labels.csv"
    table.write_text(
        "\ufeffMy scans\r\nGroup;Label;File;Split\r\n\r\n"
        "g;007;a\\1.xyz;Test\r\ng;NA;b.xyz;\r\n;;c.xyz;\r\n"
    )
    expected = {"a/1.xyz": ("007", "test"), "b.xyz": ("NA", "test"), "c.xyz": (None, None)}
    assert listed(table) == expected


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,x,train,g\nb,x,test,g", "line 3: group 'g' is in both test and train"),
        ("a,nut,,\nb,Nut,,", "line 3: labels 'nut' and 'Nut' differ only in letter case"),
        ("a,nut,,\nb,nut.,,", "differ only in how they are typed"),
        ("a,7,,\nb,7.0,,", "differ only in how they are typed"),
        ("a,x,holdout,", "line 2: split is 'holdout'"),
        ("a,x,,\n./a,y,,", "line 3: a is listed before"),
    ],
)
def test_a_table_that_contradicts_itself(tmp_path, rows, cause):
    (tmp_path / "t.csv").write_text(f"file,label,split,group\n{rows}\n")
    with pytest.raises(PointelError, match=cause):
        list_data(tmp_path / "t.csv")


def test_modelnet_hdf5_is_y_up_and_named(tmp_path):
    write_set(tmp_path / "ply_data_train0.h5", [[1], [0]])
    write_set(tmp_path / "ply_data_train1.h5", [[1]])
    write_set(tmp_path / "ply_data_test0.h5", [[0]])
    (tmp_path / "shape_names.txt").write_text("bed\ncar\n")
    assert listed(tmp_path) == {
        "ply_data_test0.h5:0": ("bed", "test"),
        "ply_data_train0.h5:0": ("car", "train"),
        "ply_data_train0.h5:1": ("bed", "train"),
        "ply_data_train1.h5:0": ("car", "train"),
    }
    points = pointel.create("vipformer-tiny", classes=2).prepare(tmp_path)
    assert points.shape == (4, 1024, 3) and points.std((0, 1)).argmax() == 1


@pytest.mark.parametrize("pattern", ["{}_objectdataset_augmentedrot_scale75.h5", "{}.h5"])
def test_scanobjectnn(tmp_path, pattern):
    train = "training" if "object" in pattern else "train"
    for split, labels in (train, [0, 14]), ("test", [4]):
        write_set(tmp_path / "main_split" / pattern.format(split), labels, mask=np.zeros(2))
    expected = {("bag", "train"), ("toilet", "train"), ("chair", "test")}
    assert (
        set(listed(tmp_path).values()) == set(listed(tmp_path / "main_split").values()) == expected
    )

    write_set(tmp_path / "main_split/training_objectdataset.h5", [1])
    write_set(tmp_path / "main_split/test_objectdataset.h5", [2])
    with pytest.raises(PointelError, match="2 HDF5 sets or variants"):
        list_data(tmp_path)
    chosen = listed(tmp_path / "main_split/test_objectdataset.h5")
    assert set(chosen.values()) == {("bin", "train"), ("box", "test")}


def test_a_users_hdf5_set_keeps_its_own_labels(tmp_path, caplog):
    write_set(touch(tmp_path, "loose.xyz") / "train.h5", [0.0, 3.0], mask=np.zeros(2))
    assert [label for label, _ in listed(tmp_path).values()] == ["0", "3"]
    assert "loose.xyz" in caplog.text
    write_set(tmp_path / "train.h5", [1.2, 1.7])
    with pytest.raises(PointelError, match=r"label 1\.2 is no whole number"):
        list_data(tmp_path)


def test_a_cut_hdf5_file_is_named(tmp_path):
    write_set(file := tmp_path / "train.h5", [0, 1])
    file.write_bytes(file.read_bytes()[:-500])
    with pytest.raises(PointelError, match=r"train\.h5: cannot be read"):
        pointel.inspect(tmp_path)


def test_modelnet_normal_resampled(tmp_path):
    names = {"train": ["night_stand_0001", "bed_0001"], "test": ["bed_0002"]}
    for split, shapes in names.items():
        (tmp_path / f"modelnet40_{split}.txt").write_text("\n".join(shapes))
        for name in shapes:
            (tmp_path / name[:-5]).mkdir(exist_ok=True)
            rows = np.hstack([cloud("disc"), np.tile([0, 1, 0], (100, 1))])
            np.savetxt(tmp_path / name[:-5] / f"{name}.txt", rows, delimiter=",")
    assert listed(tmp_path) == {
        "night_stand/night_stand_0001.txt": ("night_stand", "train"),
        "bed/bed_0001.txt": ("bed", "train"),
        "bed/bed_0002.txt": ("bed", "test"),
    }
    model = pointel.create("vipformer-tiny", classes=2, inputs=["normals"])
    points = model.prepare([tmp_path, tmp_path / "bed", tmp_path / "bed/bed_0001.txt"])
    assert (points[..., 3:] == [0, 0, 1]).all()


def test_pictures_beside_shapes(tmp_path):
    touch(tmp_path, "cup.xyz", "cup_2.xyz", "jar.xyz")
    (tmp_path / "cup").mkdir()
    (tmp_path / "jar.mtl").write_text("map_Kd jar_diffuse.png")
    Image.new("RGB", (4, 4)).save(tmp_path / "jar_diffuse.png")
    for name in "cup.png", "cup_1.jpg", "cup/top view.png", "cup_2-left.png", "logo.png":
        Image.new("RGB", (4, 4)).save(tmp_path / name)
    pictures = {
        entry.name: {path.removeprefix(f"{tmp_path}/") for path in entry.pictures}
        for entry in list_data(tmp_path).entries
    }
    assert pictures == {
        "cup.xyz": {"cup.png", "cup_1.jpg", "cup/top view.png"},
        "cup_2.xyz": {"cup_2-left.png"},
        "jar.xyz": set(),
    }


def test_inspect_reports_what_is_wrong(tmp_path):
    write_classes(tmp_path, 2, "train/{kind}/{seed}.npy")
    save(tmp_path / "test/rod/copy.xyz", cloud("rod", 0)[::-1] * 1000 + 5)
    save(tmp_path / "train/disc/misfiled.npy", cloud("ball", 1))
    save(tmp_path / "train/disc/big.npy", cloud("disc", 7, 5000))
    (tmp_path / "train/rod/cut.ply").write_text("ply\n")
    report = pointel.inspect(tmp_path)
    assert report["classes"] == dict(zip(KINDS, [2, 4, 3]))
    assert report["splits"] == {"train": 8, "test": 1}
    assert report["points"] == {"min": 100, "median": 100, "max": 5000}
    assert report["imbalance"] == 2
    assert report["identical_across_splits"] == [["test/rod/copy.xyz", "train/rod/0.npy"]]
    assert report["identical_across_labels"] == [["train/ball/1.npy", "train/disc/misfiled.npy"]]
    assert len(report["unreadable"]) == 1 and "cut.ply" in report["unreadable"][0]
