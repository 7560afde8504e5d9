"""Checks cases in a child process, so that a crash or a hang is an outcome like any other."""

import contextlib
import gc
import multiprocessing
import os
import signal

from .execute import Outcome, check

CASES_FOR_ONE_PROCESS = 2000


def serve(connection):
    os.setpgid(0, 0)  # out of reach of Ctrl-C, and so that its ptxas ends with it
    gc.freeze()  # or each collection walks all that was imported
    gc.set_threshold(50_000)
    while True:
        try:
            case = connection.recv()
        except EOFError:
            return
        connection.send(check(case))


class Worker:
    def __init__(self, timeout):
        self.timeout, self.process = timeout, None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        self.connection, theirs = context.Pipe()
        self.process, self.served = context.Process(target=serve, args=(theirs,), daemon=True), 0
        self.process.start()
        theirs.close()

    def stop(self):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
            self.process.join()
            self.process = None

    def receive(self):
        if not self.connection.poll(self.timeout):
            return Outcome("timeout")
        try:
            return self.connection.recv()
        except EOFError:
            self.process.join()
            code = self.process.exitcode
            return Outcome("crash", signal.Signals(-code).name if code < 0 else f"exit status {code}")

    def check(self, case):
        if not self.process:
            self.start()
        self.connection.send(case)
        outcome = self.receive()
        self.served += 1
        spoilt = outcome.kind in ("timeout", "crash") or (outcome.kind == "error" and case.target in ("cuda", "hip"))
        if spoilt or self.served == CASES_FOR_ONE_PROCESS:
            self.stop()
        return outcome
