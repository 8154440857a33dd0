import signal

import pytest

from sanlite.signals import held_back


def test_ctrl_c_waits_for_the_end_of_a_block_that_holds_it_back():
    steps = []
    with pytest.raises(KeyboardInterrupt), held_back():
        signal.raise_signal(signal.SIGINT)
        steps.append("went on")
    assert steps == ["went on"]
