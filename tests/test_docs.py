"""The manual's examples run, and the flags, messages and output that it quotes are real."""

import ast
import csv
import inspect
import re
import shlex
import subprocess
import sys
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


def test_python_examples(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "pointel")  # and back afterwards, as an example changes it
    monkeypatch.chdir(tmp_path)
    for seed in range(4):
        save(tmp_path / f"parts/bolt/{seed}.npy", cloud("rod", seed))
        save(tmp_path / f"parts/nut/{seed}.npy", cloud("disc", seed))
    PointCloud(cloud("rod", 9)).export(tmp_path / "scan.ply")
    names = {}
    for example in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text()):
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


def test_the_reference_is_current():
    """In a process of its own, where no other test has registered a model."""
    subprocess.run([sys.executable, ROOT / "scripts/write_reference.py", "--check"], check=True)


def test_public_docstrings_describe_every_argument():
    public = [getattr(pointel, name) for name in pointel.__all__]
    assert all(each.__doc__ for each in public)
    documented = re.findall(r"(?m)^#+ Model\.(\w+)", (ROOT / "docs/reference.md").read_text())
    methods = [vars(pointel.Model)[name] for name in documented]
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


def anchors_in(page):
    """As GitHub makes them: a repeated title gets a number."""
    text, anchors = "".join(page.read_text("utf-8").lower().split("```")[::2]), []
    for title in re.findall(r"(?m)^#+ (.*)", text):
        anchor = re.sub(r"[^\w -]", "", title).replace(" ", "-")
        anchors.append(f"{anchor}-1" if anchor in anchors else anchor)
    return anchors


def test_links_lead_somewhere():
    broken = []
    for page in *PAGES, ROOT / "CHANGELOG.md":
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append((page.name, file, anchor))
    assert broken == []


def test_troubleshooting_quotes_real_messages():
    trees = (ast.parse(file.read_text("utf-8")) for file in (ROOT / "src").rglob("*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree))
    source = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    quoted = re.findall(r"(?m)^\| `([^`]+)` \|", (ROOT / "docs/troubleshooting.md").read_text())
    assert len(quoted) > 30 and [message for message in quoted if message not in source] == []


def reads_as(quoted, printed):
    """The same words, and similar numbers. Another CPU may pick or rank other meshes."""
    kinds, number = "|".join(demo._KINDS), r"\d+(?:\.\d+)?"
    lines = [re.sub(rf"\b({kinds})(_\d\d\.\w+|\b)", "KIND", line) for line in (quoted, printed)]
    words = [re.sub(number, "0", line).split() for line in lines]
    return words[0] == words[1] and all(
        abs(float(a) - float(b)) <= (max(0.05, float(a) / 10) if "." in a else 3)
        for a, b in zip(*(re.findall(number, line) for line in lines))
    )


def test_the_tutorial(tmp_path, monkeypatch, cli):
    """The subfolders' names stand in for the reader's labels."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "_CHAIRS", 0)
    table = demo.write_demo_files(Path("pointel-demo")).shapes / "labels.csv"
    _, *blocks = (ROOT / "docs/tutorial.md").read_text().split("```")[1::2]
    for commands, quoted in zip(blocks[::2], blocks[1::2], strict=True):
        printed = ""
        for command in re.findall(r"(?m)^pointel (.*)", commands):
            code, out, error = cli(*shlex.split(command))
            assert code == 0, command
            printed += (error + out).replace("\\", "/")
            if command.startswith("suggest"):
                table.write_text(re.sub(r"(?m)^(\w+)(/.*,)$", r"\1\2\1", table.read_text()))
            if command.endswith("unseen-mug.stl"):
                assert out.splitlines()[1].split()[1] == "mug"
        lines = iter(printed.splitlines())  # so that the order counts
        for line in quoted.splitlines()[1:]:
            is_skipped = line == "..." or line.startswith("Report:")  # as conftest.py has it
            assert is_skipped or any(reads_as(line, each) for each in lines), (line, printed)
    rows = list(csv.DictReader(Path("library/unlabelled-predictions.csv").read_text().splitlines()))
    assert len(rows) == 72 and sum(Path(r["file"]).parent.name == r["label"] for r in rows) >= 68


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


def test_an_empty_table_is_named_once_and_as_the_cause(tmp_path, cli):
    write_classes(tmp_path, 2, "{kind}{seed}.npy")
    rows = "".join(f"{file.name},\n" for file in tmp_path.glob("*.npy"))
    (tmp_path / "labels.csv").write_text(f"file,label\n{rows}")
    code, _, error = cli("train", tmp_path, "--out", tmp_path.with_name("unfilled-run"))
    assert code and error.count("Using the table") == 1 and "table is not filled in" in error
