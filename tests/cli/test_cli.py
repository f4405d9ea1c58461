import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import TOY, cloud, flags, json_lines, run_command, save

import pointel
from pointel.data.synthetic import demo


@pytest.fixture
def files(tmp_path):
    (tmp_path / "cut.ply").write_text("ply\nformat ascii 1.0\n")
    return [
        save(tmp_path / "a.xyz", cloud("rod", 90)),
        tmp_path / "cut.ply",
        save(tmp_path / "b.npy", cloud("disc", 90)),
    ]


def test_help_needs_no_torch():
    script = "import pointel.cli, sys; print('torch' in sys.modules, 'numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False False\n"
    assert "pretrain" in run_command("--help").stdout


def test_train_then_eval(cli, shapes, tmp_path):
    code, out, progress = cli("train", shapes, "--out", tmp_path, "--json", *flags(epochs=8, **TOY))
    (trained,) = json_lines(out)
    assert code == 0 and "left" in progress
    (scores,) = json_lines(cli("eval", tmp_path, shapes, "--json")[1])
    assert scores["accuracy"] == trained["test"]["accuracy"] and scores["count"] == 6
    table = cli("eval", tmp_path, shapes)[1]
    assert f"Accuracy {scores['accuracy']:.1%}" in table and "as disc" in table
    few_shot = flags(protocol="few-shot", ways=2, shots=2, runs=3)
    assert "2-way 2-shot" in cli("eval", tmp_path, shapes, *few_shot)[1]
    assert "Test accuracy" in cli("train", shapes, "--out", tmp_path, "--resume")[1]


def test_one_bad_file_is_reported_and_the_rest_are_predicted(cli, trained, files):
    code, out, errors = cli("predict", trained, *files, "--json")
    rows = json_lines(out)
    assert code == 1 and [row["file"] for row in rows] == list(map(str, files))
    assert [row.get("label") for row in rows] == ["rod", None, "disc"]
    assert rows[1].keys() == {"file", "error"} and "cut.ply" in errors
    code, table, _ = cli("predict", trained, files[0])
    assert code == 0 and table.splitlines()[1].split()[1:3] == [
        "rod",
        f"{rows[0]['probability']:.3f}",
    ]


def test_one_bad_file_is_reported_and_the_rest_are_embedded(cli, trained, files, tmp_path):
    code, _, errors = cli("embed", trained, *files, "--out", tmp_path / "e.npz")
    saved = np.load(tmp_path / "e.npz")
    assert code == 1 and "cut.ply" in errors
    assert saved["names"].tolist() == list(map(str, files[::2]))
    assert np.array_equal(saved["embeddings"], pointel.load(trained).embed(files[::2]))


def test_predictions_as_files(cli, trained, files, tmp_path):
    for name in "out.csv", "out.json":
        cli("predict", trained, *files, "--out", tmp_path / name)
    text = (tmp_path / "out.csv").read_text()
    assert [row["label"] for row in csv.DictReader(text.splitlines())] == ["rod", "", "disc"]
    assert json.loads((tmp_path / "out.json").read_text())[2]["label"] == "disc"
    assert cli("predict", trained, *files, "--format", "csv")[1] == text


def test_an_input_is_never_overwritten(cli, trained, tmp_path):
    scan = save(tmp_path / "scan.csv", cloud())
    before = scan.read_bytes()
    code, _, errors = cli("predict", trained, tmp_path, "--out", scan)
    assert code == 1 and "one of the inputs" in errors and scan.read_bytes() == before


def test_names_stay_text(cli, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=SUM(1,2).xyz", "[red]\x1b[2J椅子.xyz"]
    for name in names:
        save(tmp_path / name, cloud())
    assert "[red]\\x1b[2J椅子.xyz" in cli("predict", trained, *names)[1]
    cli("predict", trained, *names, "--out", "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        assert [row["file"] for row in csv.DictReader(file)] == ["'" + names[0], names[1]]


def test_inspect(cli, shapes, files, tmp_path):
    (report,) = json_lines(cli("inspect", files[0], "--json")[1])
    assert (report["kind"], report["points"]) == ("cloud", 100)
    assert "classes: ball 12, disc 12, rod 12" in cli("inspect", shapes)[1]
    shutil.copy(files[1], shutil.copytree(shapes, tmp_path / "data") / "rod")
    code, out, _ = cli("inspect", tmp_path / "data")
    assert code == 1 and "unreadable (1)" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["predict", "nowhere", "a.ply"], "nowhere: is not a run"),
        (["train", "d", "--out", "r", "--epoks", "3"], "--epoks"),
        (["train", "d", "--out", "r", "--epochs", "-3"], "epochs"),
        (["train", "d", "--out", "r", "--rotate", "roll"], "roll"),
        (["train", "d", "--out", "r", "--epochs", "1", "--minutes", "1"], "not both"),
    ],
)
def test_a_mistake_gets_one_message(cli, arguments, cause):
    code, out, errors = cli(*arguments)
    assert code and not out and cause in errors
    assert "Traceback" not in errors and "pydantic" not in errors


def test_demo(cli, tmp_path, monkeypatch, reports):
    monkeypatch.setattr(demo, "_OF_EACH_CLASS", 5)
    monkeypatch.setattr(demo, "_CHAIRS", 5)
    arguments = "demo", "--out", tmp_path, "--minutes", 0.01
    (result,) = json_lines(cli(*arguments, "--json")[1])
    assert result["scores"]["count"] == 32 and result["prediction"]["label"] == "mug"
    assert result["unlabelled"]["count"] == 8 and result["unlabelled"]["accuracy"] >= 7 / 8
    labelled = pointel.read(result["segmentation"]["out"])
    assert len(labelled.points) == 20_000 and set(labelled.fields["label"]) <= {0, 1, 2}
    assert pointel.inspect(tmp_path / "chairs/chair_00.ply")["label_counts"]["2"] == 4 * 12
    report = pointel.inspect(tmp_path / "shapes")
    assert report["count"] == 40 and not report["identical"]
    code, again, _ = cli(*arguments)
    assert code == 0 and "synthetic" in again and again.endswith(result["report"] + "\n")
    assert (tmp_path / "run/report.html").exists() and (tmp_path / "parts-run/report.html").exists()


def test_report(trained, cli, tmp_path):
    code, out, _ = cli("report", trained, "--out", tmp_path / "run.html", "--json")
    assert code == 0 and json_lines(out) == [{"out": str(tmp_path / "run.html")}]
    assert "Learning curves" in (tmp_path / "run.html").read_text()


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("train data --out run --up none", "--rotate any"),
        ("pretrain data --out run --up None", "--rotate any"),
        ("eval run data --up none", "--rotate any"),
        ("predict run data --up null", "--rotate any"),
        ("embed run data --out a.npz --up none", "--rotate any"),
        ("index run data --out a.index --up none", "--rotate any"),
        ("train data --out run --val-fraction none", "--val-fraction 0"),
        ("train data --out run --head-dropout none", "--head-dropout cannot be none"),
    ],
)
def test_none_is_refused_where_it_would_mean_the_default(cli, words, remedy):
    code, _, message = cli(*words.split())
    assert code == 1 and remedy in " ".join(message.split())
