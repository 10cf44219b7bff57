"""Runs the code for another kind of device on this one."""

import jax

from mlf_kelm_jax._base import device, linalg


def mock_backend(monkeypatch, backend="cpu", gibibytes=None, **changes):
    """Gives the package a backend's profile, with some changes, and perhaps that much free memory."""
    with monkeypatch.context() as briefly:
        briefly.setattr(jax, "default_backend", lambda: backend)
        profile = device.get_profile()._replace(**changes)
    monkeypatch.setattr(device, "get_profile", lambda: profile)
    if gibibytes:
        monkeypatch.setattr(device, "get_available_memory", lambda: gibibytes * 2**30)


def count_calls(monkeypatch, module, name):
    """Returns a list that receives the positional arguments of each later call of a module's function."""
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args, **kwargs: calls.append(args) or function(*args, **kwargs))
    return calls


def disable_numpy(monkeypatch):
    """Makes the solvers compute in XLA, as they do on accelerators and on several devices."""
    monkeypatch.setattr(linalg, "prefers_numpy", lambda *trees: False)
