"""Starting a notebook's kernel in this Python: afresh, or forked with the libraries imported."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import forkserver
from threading import Thread
from typing import Any

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner

CAN_FORK = sys.platform == "linux"  # macOS's own libraries do not survive a fork

# Else Python's exit searches all of torch's objects for garbage, which takes a second or two.
QUICK_EXIT = "__import__('atexit').register(__import__('gc').freeze)"


class Kernels:
    """Starts kernels, and can kill those that it has started."""

    def __init__(self) -> None:
        self._managers: list[AsyncKernelManager] = []
        self.is_forking = self._is_stopped = False

    def preload(self) -> None:
        """Start to import the libraries in the background. Later kernels are forked from there.

        Such kernels miss any later change to a variable that a library reads as it is imported.
        """
        if CAN_FORK:
            forkserver.set_forkserver_preload(["tomutils.commands.preloaded"])
            forkserver.ensure_running()
            self.is_forking = True

    def manager(self, variables: Mapping[str, str]) -> type[AsyncKernelManager]:
        """The class with which papermill starts a kernel that has these further `variables`."""
        kernels = self

        class Manager(AsyncKernelManager):
            @property
            def kernel_spec(self) -> KernelSpec:
                command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
                command.append(f"--IPKernelApp.code_to_run={QUICK_EXIT}")
                return KernelSpec(argv=command, language="python")

            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                if kernels.is_forking:
                    self.provisioner = _Forking(kernel_spec=self.kernel_spec, parent=self)
                await super().start_kernel(env=os.environ | variables, **options)
                kernels._managers.append(self)
                if kernels._is_stopped:
                    kernels.kill()

        return Manager

    def kill(self) -> None:
        """Kill every kernel, and any that is still starting."""
        self._is_stopped = True
        for manager in self._managers:
            if process := getattr(manager.provisioner, "process", None):
                process.kill()


class _Forking(LocalProvisioner):
    async def launch_kernel(self, cmd: list[str], **options: Any) -> Any:
        arguments = cmd[cmd.index("-f") :]
        process: Any = _ForkedKernel(
            target=_serve, args=(arguments, options["env"], options["cwd"])
        )
        process.start()
        self.process, self.pid, self.pgid = process, process.pid, process.pid
        return self.connection_info


class _ForkedKernel(multiprocessing.get_context("forkserver" if CAN_FORK else None).Process):  # type: ignore[misc]
    """A process with those parts of `subprocess.Popen` that Jupyter uses."""

    stdin = stdout = stderr = None

    def poll(self) -> int | None:
        return self.exitcode

    def wait(self) -> int | None:
        self.join()
        return self.exitcode

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)


def _serve(arguments: list[str], environment: Mapping[str, str], folder: str) -> None:
    """Be a kernel, in a session of its own as Jupyter's are, until the command ends."""
    from ipykernel.kernelapp import launch_new_instance

    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    Thread(target=_end_with_command, daemon=True).start()
    gc.set_threshold(50_000)  # the analysis makes millions of small objects, and hardly a cycle
    multiprocessing.set_start_method(None, force=True)  # as in a fresh process
    launch_new_instance([*arguments, f"--IPKernelApp.parent_handle={os.getppid()}"])


def _end_with_command() -> None:
    if command := multiprocessing.parent_process():
        command.join()
        os.killpg(0, signal.SIGKILL)
