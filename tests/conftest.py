import os
import signal
from functools import cache, partial, wraps
from pathlib import Path

import pytest
from helpers import TOY, write_classes
from hypothesis import settings

import pointel
from pointel.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and subprocesses would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def folder_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def real_data():
    return folder_from("POINTEL_DATA")


@pytest.fixture(scope="session")
def golden():
    return folder_from("POINTEL_GOLDEN")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POINTEL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_reports():
    """Hundreds of toy runs would each write one. A test asks with `report=True`, or `reports`."""
    with pytest.MonkeyPatch.context() as patch:
        for name in "train", "pretrain":
            function = getattr(pointel, name)
            patch.setattr(pointel, name, wraps(function)(partial(function, report=False)))
        yield


@pytest.fixture
def reports(monkeypatch):
    """`train` and `pretrain` with their own default."""
    for name in "train", "pretrain":
        monkeypatch.setattr(pointel, name, getattr(pointel, name).__wrapped__)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Three classes of 12 clouds. Tests must not change it."""
    return write_classes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """A finished run on `shapes`. Tests must not change it."""
    run = tmp_path_factory.mktemp("trained")
    pointel.train(shapes, run, epochs=15, batch_size=8, **TOY)
    return run


@pytest.fixture(scope="session")
def pretrained(shapes, tmp_path_factory):
    run = tmp_path_factory.mktemp("pretrained")
    pointel.pretrain(shapes, run, epochs=4, batch_size=8, **TOY)
    return run


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """A function from an image model's name to a file of made-up weights for it."""
    from backbones import write_weights

    folder = tmp_path_factory.mktemp("weights")
    return cache(
        lambda name, seed=0: write_weights(folder / f"{name}-{seed}.safetensors", name, seed)
    )


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process: (exit code, standard output, standard error)."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["pointel", *map(str, arguments)])
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("no route to the hub")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("timm.models.load_state_dict_from_hf", refuse)
