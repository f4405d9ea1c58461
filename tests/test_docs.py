"""The manual's Python examples run, and the flags that it names exist."""

import csv
import inspect
import re
import shlex
from pathlib import Path

import laspy
import numpy as np
from helpers import TOY, cloud, flags, save, write_classes
from trimesh import PointCloud

import pointel
from pointel import config
from pointel.cli import app
from pointel.data.synthetic import demo
from pointel.models import with_architectures

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
REFERENCE = (ROOT / "docs/python.md").read_text()


def test_python_examples(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "pointel")  # and back afterwards, as an example changes it
    monkeypatch.chdir(tmp_path)
    for seed in range(4):
        save(tmp_path / f"parts/bolt/{seed}.npy", cloud("rod", seed))
        save(tmp_path / f"parts/nut/{seed}.npy", cloud("disc", seed))
    PointCloud(cloud("rod", 9)).export(tmp_path / "scan.ply")
    names = {}
    for example in re.findall(r"(?s)```python\n(.*?)```", REFERENCE):
        exec(example, names)
    exec(re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/export.md").read_text())[1], names)
    assert names["pipeline"].predict(["scan.ply"]).tolist() == ["bolt"]
    assert names["prediction"].label == "bolt" and (tmp_path / "own-run/config.json").exists()


def test_flags_exist():
    kinds = map(
        with_architectures, (config.TrainSettings, config.PretrainSettings, config.EvalSettings)
    )
    commands = (app[name].default_command for name in app if not name.startswith("-"))
    names = {name for kind in kinds for name in kind.model_fields} | {"help"}
    names |= {name for command in commands for name in inspect.signature(command).parameters}
    known = {prefix + name.replace("_", "-") for name in names for prefix in ("", "no-")}
    launchers = {
        "nproc-per-node",
        "nnodes",
        "node-rank",
        "master-addr",
        "multi_gpu",
        "num_processes",
    }
    text = "".join(page.read_text() for page in PAGES)
    assert set(re.findall(r"(?<![\w-])--([a-z][\w-]*)", text)) - launchers <= known


def names_in_table(title):
    """What the first column of that table in the Python reference names."""
    table = REFERENCE.partition(f"| {title} |")[2].partition("\n\n")[0]
    rows = table.split("\n")[2:]
    return {name for row in rows for name in re.findall(r"`(\w+)[(`]", row.split(" | ")[0])}


def test_the_reference_has_every_public_name_and_no_other():
    assert names_in_table("function") <= set(pointel.__all__)
    missing = [name for name in pointel.__all__ if not re.search(rf"[`.]{name}[(`]", REFERENCE)]
    assert missing == []
    members = {name for name in vars(pointel.Model) if not name.startswith("_")}
    assert names_in_table("member") == members - {"decoder", "decoded"} | {"network"}


def test_public_docstrings_describe_every_argument():
    public = [getattr(pointel, name) for name in pointel.__all__]
    assert all(each.__doc__ for each in public)
    methods = [vars(pointel.Model).get(name) for name in names_in_table("member")]
    for function in filter(inspect.isfunction, map(inspect.unwrap, public + methods)):
        for name in inspect.signature(function).parameters.keys() - {"self"}:
            assert re.search(rf"\b{name}[:=,]", function.__doc__), (function.__name__, name)


def commands_in(page):
    blocks = page.read_text().replace("\\\n", "").split("```")[1::2]
    return re.findall(r"(?m)^pointel (.*)", "".join(blocks))


def test_the_manuals_commands_parse():
    commands = [command for page in PAGES for command in commands_in(page)]
    assert len(commands) > 40
    for command in commands:
        words = shlex.split(command, comments=True)
        if "--help" not in words:
            app.parse_args(words, exit_on_error=False, print_error=False)


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_the_tutorial(tmp_path, monkeypatch, cli):
    """With half of the meshes. The subfolders' names stand in for the reader's labels."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "_OF_EACH_CLASS", 6)
    monkeypatch.setattr(demo, "_CHAIRS", 0)
    table = demo.write_demo_files(Path("pointel-demo")).shapes / "labels.csv"
    for command in commands_in(ROOT / "docs/tutorial.md")[1:]:
        assert cli(*shlex.split(command))[0] == 0, command
        if command.startswith("suggest"):
            table.write_text(re.sub(r"(?m)^(\w+)(/.*,)$", r"\1\2\1", table.read_text()))
    rows = list(csv.DictReader(Path("library/unlabelled-predictions.csv").read_text().splitlines()))
    assert len(rows) == 24 and sum(Path(r["file"]).parent.name == r["label"] for r in rows) >= 22


def test_the_readmes_examples(tmp_path, monkeypatch, cli):
    """Offline and in moments, with a toy model wherever a network is trained."""
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "parts", 12, "{kind}{seed}.npy")
    write_classes(tmp_path / "scans", 2, "{kind}{seed}.npy", first=20)
    for seed in range(6):
        points = cloud(seed=seed)
        save(tmp_path / f"chairs/{seed}.xyz", np.c_[points, points[:, 2] > 0])
    PointCloud(cloud("rod", 9)).export("new-scan.ply")
    scan = laspy.create()
    scan.xyz = cloud(seed=9)
    scan.write("scan.laz")
    text = (ROOT / "README.md").read_text()
    for command in commands_in(ROOT / "README.md"):
        words = shlex.split(command, comments=True)
        if words[0] == "pretrain" or "segment" in words:
            words += flags(epochs=2, **TOY)
        if words[0] == "export":  # test_builtin.py exports the default model, which is slow
            words[1] = "encoder"
        assert cli(*words)[0] == 0, command
        if words[0] == "suggest":
            table = Path("parts/labels.csv")
            table.write_text(re.sub(r"(?m)^([a-z]+)(\d+\.npy,)$", r"\1\2\1", table.read_text()))
    (example,) = re.findall(r"(?s)```python\n(.*?)```", text)
    names = {}
    exec(example.replace('out="run"', 'out="again"'), names)
    assert names["model"].classes == ["ball", "disc", "rod"]
