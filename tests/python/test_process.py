"""Ctrl-C, and Python's exit. Each case has a process of its own, with no PyTorch unless it needs it."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import concurrent.futures, os, signal, sys, threading, time, numpy, rtkernels
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores it in a job that runs in the background.
x, y = numpy.ones((64, 64), numpy.float32), numpy.ones((64, 64), numpy.float32)

def two_ranks(timeout_seconds):
    slots, barrier = [b"", b""], threading.Barrier(2)
    def join(rank):
        def all_gather(mine):
            slots[rank] = mine
            barrier.wait()
            everyone = list(slots)
            barrier.wait()
            return everyone
        return rtkernels.Communicator(
            rank=rank, world=2, capacity=x.nbytes, device="cpu", all_gather=all_gather, timeout_seconds=timeout_seconds
        )
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(join, range(2)))

def press_ctrl_c_soon():
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
"""

# Longer than `run` waits, so a call that is not interrupted fails its test.
FOR_EVER = 600


def run(program):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize(
    ("set_up", "work"),
    [
        ("", "rtkernels.copy(x, y)"),
        ("import torch; x, y = torch.ones(64, 64), torch.ones(64, 64)", "rtkernels.copy(x, y)"),
        (
            "",
            "rtkernels.warm_up(['transpose_copy dtype=f32 m=64 n=64'], 'cpu', progress=lambda step: time.sleep(0.001))",
        ),
        ("", "rtkernels.used_problems()"),
        ("", "wait_in_all_gather()"),
    ],
    ids=["numpy", "pytorch", "progress", "report", "all_gather"],
)
def test_python_may_exit_while_daemon_threads_are_in_the_library(cpu, set_up, work):
    program = f"""
        def wait_in_all_gather():
            def all_gather(mine):
                while True:
                    time.sleep(0.001)
            rtkernels.Communicator(rank=0, world=2, capacity=64, device="cpu", all_gather=all_gather)

        class SlowToExit:  # It lets the threads ask for the GIL after finalisation has begun.
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        def loop():
            while True:
                {work}

        {set_up}
        rtkernels.copy(x, y)
        sys.modules["slow_to_exit"] = SlowToExit()
        for _ in range(4):
            threading.Thread(target=loop, daemon=True).start()
        time.sleep(0.1)
        print("exiting")
    """
    assert run(program) == ["exiting"]


def test_ctrl_c_stops_autotune_and_nothing_is_recorded(cpu):
    program = f"""
        problem = "transpose_copy dtype=f64 m=1000 n=1200"
        press_ctrl_c_soon()
        try:
            rtkernels.autotune(problem, "cpu", seconds={FOR_EVER})
        except KeyboardInterrupt:
            print("interrupted", rtkernels.report.explain(problem, "cpu")["origin"] == "exact")
    """
    assert run(program) == ["interrupted", "False"]


def test_ctrl_c_ends_the_wait_for_a_rank(cpu):
    program = f"""
        first, second = two_ranks({FOR_EVER})
        threading.Thread(target=rtkernels.all_reduce, args=(second, x, x.copy())).start()
        rtkernels.all_reduce(first, x, y)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # As asyncio and Jupyter do, time and again.
        time.sleep(0.01)
        press_ctrl_c_soon()
        try:
            rtkernels.all_reduce(first, x, y)
        except KeyboardInterrupt as interrupt:
            print("interrupted", interrupt.__context__)
        press_ctrl_c_soon()
        try:
            time.sleep({FOR_EVER})
        except KeyboardInterrupt:
            print("again")
    """
    assert run(program) == ["interrupted", "None", "again"]


def test_a_programs_own_handler_leaves_the_all_reduce_alone(cpu):
    program = f"""
        first, second = two_ranks({FOR_EVER})
        signal.signal(signal.SIGINT, lambda *_: print("handled"))
        press_ctrl_c_soon()
        threading.Timer(0.6, rtkernels.all_reduce, (second, x, x.copy())).start()
        rtkernels.all_reduce(first, x, y)
        print(y.max())
    """
    assert run(program) == ["handled", "2.0"]
