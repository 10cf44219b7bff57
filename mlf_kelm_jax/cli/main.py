"""The entry point of `mlf-kelm`: runs a command, and reports each expected error as one line."""

import errno
import gc
import importlib
import logging
import sys
from types import ModuleType
from typing import Any

import mlf_kelm_jax
from mlf_kelm_jax._base import memory
from mlf_kelm_jax._io import terminal
from mlf_kelm_jax.cli.arguments import parse_arguments
from mlf_kelm_jax.errors import InputError, SolveError, TooLargeError

# The shell's convention for a process that SIGINT ended: 128 plus the signal's number.
_INTERRUPTED_EXIT_STATUS = 130
# These commands write files only if they get one of these flags.
_PRINTING_COMMANDS = ("detect", "predict", "evaluate")
_OUTPUT_FLAGS = ("annotated", "crops", "coco", "yolo", "contact_sheet")
_logger = logging.getLogger(__name__)


def main() -> None:
    """Runs the command in `sys.argv`. The exit status is 1 after any error, even one that affected a single image."""
    terminal.prepare_streams()
    terminal.log_to_stderr(mlf_kelm_jax.__name__)
    command_name, options = parse_arguments()
    if _writes_files(command_name, options):
        sys.stdout = terminal.DiscardingStream(sys.stdout)
    error_count = 0

    def report_error(error: Exception) -> None:
        nonlocal error_count
        error_count += 1
        _logger.error("Error: %s", terminal.format_error(error))

    try:
        _import_command(command_name).run(report_error, **options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has exited. Without this redirection, Python's flush at exit would fail again.
        terminal.redirect_to_null(sys.stdout)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EFBIG) and not error.filename:  # Errors of other writes have a filename.
            error.filename = "The standard output"
        report_error(error)
    except (InputError, SolveError, TooLargeError) as error:
        report_error(error)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_EXIT_STATUS)
    except Exception as error:
        if not memory.is_out_of_memory(error):
            raise
        report_error(MemoryError(_format_out_of_memory(error)))
    sys.exit(1 if error_count else 0)


def _writes_files(command_name: str, options: dict[str, Any]) -> bool:
    """Returns whether the command has results other than its stdout, and so must finish even if that is closed."""
    return command_name not in _PRINTING_COMMANDS or any(map(options.get, _OUTPUT_FLAGS))


def _import_command(name: str) -> ModuleType:
    """Imports a command's module, and with it JAX, for which `--help` and usage errors do not wait."""
    # The imports create many objects that live until exit. Freezing them spares the garbage collector from traversing
    # them during the imports, during tracing and at interpreter shutdown.
    gc.disable()
    try:
        from mlf_kelm_jax._base.compilation_cache import enable_compilation_cache

        enable_compilation_cache()
        return importlib.import_module(f"mlf_kelm_jax.cli.{name}")
    finally:
        gc.freeze()
        gc.enable()


def _format_out_of_memory(error: Exception) -> str:
    first_line = str(error).partition("\n")[0]  # XLA's message goes on to list every buffer.
    cause = f" ({first_line})" if first_line else ""
    return f"The memory ran out{cause}. Use fewer or smaller images, or more memory."
