"""Interrupts in a notebook: they wait for an import, and show one line if they stop our code."""

import signal
import sys
import threading
import time
from traceback import walk_stack
from types import FrameType

STOPPED = (
    "Stopped. Run the cell again to go on. A model's finished answers are kept, unless "
    "use_cache is False, and so are a study's matches without a model. Other work starts again."
)
PATIENCE = 60  # seconds, after which a further interrupt stops even an import


def install() -> None:
    """Under IPython, handle the interrupts of this cell and of every later one."""
    if (ipython := sys.modules.get("IPython")) and (shell := ipython.get_ipython()):
        shell.events.register("pre_execute", _set_handler)  # a kernel resets it for each cell
        _set_handler()


def _set_handler() -> None:
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupted)


def _interrupted(_: int, frame: FrameType | None) -> None:
    """Handle SIGINT: stop at once, or else when the import that is under way has finished.

    A half-imported torch or NumPy would stay broken until a restart.
    """
    frames = [caller for caller, _ in walk_stack(frame)]
    imports = [caller for caller in frames if caller.f_code.co_name == "_find_and_load"]
    if not imports:
        is_ours = any(
            caller.f_globals.get("__name__", "").startswith("tomutils.") for caller in frames
        )
        raise _stopped() if is_ours else KeyboardInterrupt
    outermost = imports[-1]
    if not isinstance(outermost.f_trace, _StopAtReturn):
        outermost.f_trace = _StopAtReturn()
        sys.settrace(lambda *_: None)  # a frame is traced only while some such function is set
    elif time.monotonic() - outermost.f_trace.since > PATIENCE:
        raise KeyboardInterrupt


def _stopped() -> KeyboardInterrupt:
    stop = KeyboardInterrupt()
    vars(stop)["_render_traceback_"] = lambda: [STOPPED]  # IPython shows no more than this
    return stop


class _StopAtReturn:
    """A trace function that interrupts when its frame returns. Python then stops tracing."""

    def __init__(self) -> None:
        self.since = time.monotonic()

    def __call__(self, frame: FrameType, event: str, _: object) -> "_StopAtReturn":
        if event == "return":
            raise _stopped()
        return self
