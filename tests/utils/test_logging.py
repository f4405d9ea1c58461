import logging
import sys

import pytest

from pointel.utils.logging import console, logger, progress_bar, quietened


@pytest.fixture
def host(monkeypatch):
    """Gives the root logger the handlers of a program that uses pointel."""
    yield lambda *handlers: monkeypatch.setattr(logging.root, "handlers", list(handlers))
    logger.setLevel(logging.INFO)


def test_a_message_is_shown_once_whatever_the_hosts_handlers(host, capsys, tmp_path):
    file, stream = logging.FileHandler(tmp_path / "log"), logging.StreamHandler(sys.stderr)
    for handlers in [], [file], [stream], [logging.NullHandler()]:
        host(*handlers)
        logger.info("100% of a\x1b.ply")
        assert capsys.readouterr().err == "100% of a\\x1b.ply\n"
    file.close()
    assert (tmp_path / "log").read_text() == "100% of a\\x1b.ply\n"


def test_the_level_silences_messages_and_bars(host, capsys, monkeypatch):
    monkeypatch.setattr(console, "_force_terminal", True)
    monkeypatch.setenv("TERM", "xterm")
    for level, is_shown in (logging.INFO, True), (logging.WARNING, False):
        logger.setLevel(level)
        logger.info("Notice")
        assert bool(capsys.readouterr().err) == is_shown
        with progress_bar("Working") as show:
            show(0.5)
        assert bool(capsys.readouterr().err) == is_shown


def test_other_libraries_get_their_levels_back():
    other = logging.getLogger("another.library")
    other.setLevel(logging.DEBUG)
    with pytest.raises(KeyError), quietened(other.name):
        assert not other.isEnabledFor(logging.WARNING)
        raise KeyError
    assert other.level == logging.DEBUG
