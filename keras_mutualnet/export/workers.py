"""Long-lived child processes for the converter and the runtimes, which can leak memory or abort.

`multiprocessing` would import the caller's script again in each child, so these are plain
subprocesses that exchange pickles over their standard streams.
"""

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from .errors import ExportError

# No leak shows on the path used here, but the converter has had them, so a worker retires in time.
_JOBS_PER_WORKER = 100
_LOG_TAIL_BYTES = 1500
# The caller's TensorFlow usually holds all of a GPU's memory.
_CHILD_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "KERAS_BACKEND": "tensorflow",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}

# Replies need a stream that no library prints to, so stdout is set aside before any is imported.
_CHILD_PROGRAM = f"""
import os, pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
sys.path[:] = sys.argv[1:]
from {__name__} import serve
serve(sys.stdin.buffer, replies)
"""


class Worker:
    """One child process. It starts at once, and imports its libraries in the background."""

    def __init__(self) -> None:
        self.job_count = 0
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (lives as long as the process)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD_PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | _CHILD_ENVIRONMENT,
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Returns `function(*arguments)` as computed by the child, or raises what that raised."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        self.job_count += 1
        self._log.truncate(0)
        try:
            pickle.dump((function, arguments), requests, pickle.HIGHEST_PROTOCOL)
            requests.flush()
            result, error = pickle.load(replies)
        except EOFError, OSError, pickle.UnpicklingError:
            raise ExportError(self._describe_death()) from None
        except BaseException:
            # After Ctrl-C the child is still busy, and its late reply would answer the next request.
            self.stop()
            raise
        if error is not None:
            raise error
        return result

    def stop(self) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError), self._process, self._log:
            pass

    def _describe_death(self) -> str:
        status = self._process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._log.seek(0)
        last_words = self._log.read()[-_LOG_TAIL_BYTES:].decode(errors="replace").strip()
        return (
            f"The converter's process died ({cause}). Other exports are not affected.\n{last_words}".strip()
        )


_idle: list[Worker] = []
_idle_lock = threading.Lock()


@contextlib.contextmanager
def borrow(*, for_training: bool = False) -> Iterator[Worker]:
    """Lends an idle worker, or a new one. One that has trained is never reused: it has Keras 2 loaded."""
    worker = _take_idle() or Worker()
    try:
        yield worker
    finally:
        if for_training or not worker.is_alive or worker.job_count >= _JOBS_PER_WORKER:
            worker.stop()
        else:
            with _idle_lock:
                _idle.append(worker)


def start_workers(count: int = 1) -> None:
    """Starts converter processes in the background, so that the first exports need not wait for them.

    Args:
        count: How many exports will run at the same time.
    """
    with _idle_lock:
        _idle.extend([Worker() for _ in range(count - len(_idle))])


@atexit.register
def stop_workers() -> None:
    """Ends the idle converter processes and frees their memory. The next export starts a new one."""
    while worker := _take_idle():
        worker.stop()


def _take_idle() -> Worker | None:
    with _idle_lock:
        while _idle:
            worker = _idle.pop()
            if worker.is_alive:
                return worker
            worker.stop()
    return None


def serve(requests: Any, replies: Any) -> None:
    """The child's loop. It ends when the parent closes the pipe, or dies."""
    while requests.peek(1):
        pickle.dump(_answer(*pickle.load(requests)), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def _answer(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, ExportError | None]:
    try:
        return function(*arguments), None
    except ExportError as error:
        return None, error
    except Exception as error:
        # Not every library's exceptions survive pickling.
        failure = ExportError(f"The export failed with {type(error).__name__}: {error}")
        failure.add_note(traceback.format_exc())
        return None, failure
