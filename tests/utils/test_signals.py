import signal

import pytest

from pointel.utils.signals import deferred_signals


def test_ctrl_c_waits_for_the_end_of_the_block():
    with pytest.raises(KeyboardInterrupt), deferred_signals() as caught:
        signal.raise_signal(signal.SIGINT)
        caught.append(0)
    assert caught == [signal.SIGINT, 0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_ignored_signal_stays_ignored(number):
    before = signal.signal(number, signal.SIG_IGN)
    try:
        with deferred_signals() as caught:
            signal.raise_signal(number)
        assert not caught and signal.getsignal(number) == signal.SIG_IGN
    finally:
        signal.signal(number, before)
