import os
import signal
import threading
import time

import pytest

from tensor_map.process.uninterrupted import run_uninterrupted


def test_results_and_errors_reach_the_caller():
    assert run_uninterrupted(lambda: run_uninterrupted(lambda: 3)) == 3
    with pytest.raises(ZeroDivisionError):
        run_uninterrupted(lambda: 1 / 0)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_interrupt_ends_the_wait_and_not_the_job():
    interrupted, done = threading.Event(), []

    def job():
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        done.append(interrupted.wait(30))

    earlier = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_uninterrupted(job)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    interrupted.set()
    assert run_uninterrupted(done.copy) == [True]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_waits_for_the_job():
    started, done = threading.Event(), []

    def job():
        started.set()
        time.sleep(0.1)
        done.append(True)

    threading.Thread(target=run_uninterrupted, args=[job]).start()
    started.wait()
    if (child := os.fork()) == 0:
        os._exit(0 if run_uninterrupted(done.copy) else 1)
    assert os.waitpid(child, 0)[1] == 0
