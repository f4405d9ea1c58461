"""Errors name keywords in Python and flags on the command line."""

import ast
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TOY, flags

import pointel
from pointel import PointelError, config
from pointel.cli import app
from pointel.models import with_architectures
from pointel.wording import SWITCHES, command_line, with_keywords

SETTINGS = {
    name: field
    for kind in (
        config.EvalSettings,
        config.PretrainSettings,
        with_architectures(config.TrainSettings),
    )
    for name, field in kind.model_fields.items()
}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("add --resume to go on", "add resume=True to go on"),
        ("Use --no-categories.", "Use categories=False."),
        ("train one with --task segment.", 'train one with task="segment".'),
        ("check --label-field and --unlabelled", "check label_field= and unlabelled="),
        ("add --balance 0.5", "add balance=0.5"),
        ("`pointel report` tries again", "`pointel.report` tries again"),
        (
            "`pointel train DATA --init RUN --freeze`",
            "`pointel.train(DATA, init=RUN, freeze=True)`",
        ),
        ("`pointel eval --protocol linear`", '`pointel.evaluate(protocol="linear")`'),
    ],
)
def test_flags_become_keywords(written, read):
    assert with_keywords(written) == read


@pytest.mark.parametrize("name", ["--overwrite", "scan --task segment", "add --resume to it"])
def test_users_names_are_kept(name, tmp_path, monkeypatch, shapes):
    monkeypatch.chdir(tmp_path)
    pointel.create("vipformer-tiny", points=128).save(name)
    with pytest.raises(PointelError) as caught:
        pointel.train(shapes, name, **TOY)
    message = str(caught.value)
    assert message.startswith(f"{name}: ") and message.endswith("overwrite=True")
    assert str(pickle.loads(pickle.dumps(caught.value))) == message


def test_the_command_line_keeps_flags(cli, shapes, trained):
    code, _, error = cli("train", shapes, "--out", trained, *flags(**TOY))
    assert code == 1 and error.strip().endswith("--overwrite")


def test_a_child_process_words_errors_as_its_parent():
    script = (
        "import pointel, numpy; from pointel.io import *\n"
        "try: part_labels(Shape(numpy.eye(3)), 'a', field='b')\n"
        "except pointel.PointelError as error: print(error)"
    )
    with command_line():
        assert "--label-field" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_every_switch_is_known():
    switches = {n for n, field in SETTINGS.items() if field.annotation in (bool, bool | None)}
    assert switches <= set(SWITCHES), "add it to SWITCHES in pointel/wording.py"


def test_no_word_of_a_sentence_is_taken_for_a_value():
    """A value is one of the setting's choices, or a name that the manual gives with that flag."""
    root = Path(pointel.__file__).parent
    manual = "".join(page.read_text() for page in Path(__file__).parents[1].glob("docs/*.md"))
    commands = "".join(
        str(app[name].default_command.__annotations__) for name in app if name[0] != "-"
    )
    for file in root.rglob("*.py"):
        source = file.read_text("utf-8")
        if "--" not in source or file.name == "wording.py" or file.parent.name == "cli":
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Constant) and "--" in str(node.value):
                for name, value in re.findall(r'(\w+)="([^"]+)"', with_keywords(str(node.value))):
                    known = f"{SETTINGS.get(name)} {commands}"
                    assert value in known or f"--{name.replace('_', '-')} {value}" in manual, (
                        f"{file}: reword it, or add {value!r} to _PROSE in pointel/wording.py"
                    )
