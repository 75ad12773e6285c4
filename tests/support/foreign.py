"""Objects that pickle like those of packages which the tests do not install."""

import os
import pickle
import sys
import types

import torch


class RunsCode:
    """Runs a shell command when it is unpickled."""

    def __init__(self, command):
        self.command = command

    def __reduce__(self):
        return os.system, (self.command,)


class StandIn:
    def __init__(self, *arguments):
        self.arguments = arguments


class Unpickler(pickle.Unpickler):
    def find_class(self, module, name):
        return StandIn if module.startswith("deepspeed") else super().find_class(module, name)


def load_with_stand_ins(path):
    """Loads a file of DeepSpeed without DeepSpeed."""
    return torch.load(path, weights_only=False, pickle_module=sys.modules[__name__])


def foreign_class(monkeypatch, qualified_name, *bases):
    module_name, _, name = qualified_name.rpartition(".")
    parts = module_name.split(".")
    for package in (".".join(parts[: count + 1]) for count in range(len(parts))):
        monkeypatch.setitem(sys.modules, package, sys.modules.get(package) or types.ModuleType(package))
    return vars(sys.modules[module_name]).setdefault(name, type(name, bases, {"__module__": module_name}))


def foreign_object(monkeypatch, qualified_name, **attributes):
    instance = foreign_class(monkeypatch, qualified_name)()
    vars(instance).update(attributes)
    return instance
