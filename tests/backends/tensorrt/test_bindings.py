"""Every TensorRT member that we use, which is all that the stand-in has, against the real bindings.

Standard TensorRT's libraries are gigabytes and need a GPU. Its bindings are small, and load against empty
libraries, which is enough to read their signatures.
"""

import enum
import inspect
import json
import os
import re
import subprocess
import sys
import typing

import pytest

from tests.backends.tensorrt import standin_tensorrt as api

RELEASES = ["10.3.0", "10.13.3.9", "10.16.1.11", "11.4.0.106"]  # JetPack 6's, 7.0's, 7.2's, and the newest
SYMBOLS = """createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry
getNvOnnxParserVersion getPluginRegistry initLibNvInferPlugins"""
# Prints the docstring of each dotted name, whose first lines are its signatures; null if there is none such.
DESCRIBE = """
import importlib, json, operator, sys
module, found = importlib.import_module(sys.argv[1]), {}
for name in sys.argv[2:]:
    try:
        member = operator.attrgetter(name)(module)
        found[name] = "settable" if getattr(member, "fset", None) else member.__doc__ or ""
    except AttributeError:
        found[name] = None
print(json.dumps(found))
"""
PYTHON_TYPES = {int: "int|SupportsInt", str: "str", bytes: "buffer|Buffer", tuple: "Dims"}
ASSIGNED = {
    "IBuilderConfig.num_compute_capabilities",
    "IRuntimeConfig.dynamic_shapes_kernel_specialization_strategy",
}
CONSTRUCTED = {"Builder", "OnnxParser", "Runtime"}


def used(rtx):
    members = {"nptype": None, "__version__": None, "ILogger.log": None, "ILogger.__init__": None}
    members |= {f"ILogger.Severity.{severity.name}": None for severity in api.ILogger.Severity}
    for owner, kind in api.CLASSES.items():
        own = kind.__members__ if issubclass(kind, enum.Enum) else vars(kind)
        for name, member in own.items():
            public = not name.startswith("_") or (name == "__init__" and owner in CONSTRUCTED)
            if public and (rtx or not {owner, f"{owner}.{name}"} & api.RTX_ONLY):
                members[f"{owner}.{name}"] = member
    return members


def accepts(signature, types):
    """Whether a pybind11 signature takes positional arguments of these types."""
    parameters = signature.split(", ")[1:]
    required = [parameter for parameter in parameters if " = " not in parameter]
    patterns = [rf": (\S+[.:])?({PYTHON_TYPES.get(kind, kind.__name__)})\b" for kind in types]
    return len(required) <= len(types) <= len(parameters) and all(map(re.search, patterns, parameters))


def mismatches(module, rtx, environment=None):
    members = used(rtx)
    command = [sys.executable, "-c", DESCRIBE, module, *members]
    real = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)
    wrong = [
        name for name in members if real[name] is None or (name in ASSIGNED and real[name] != "settable")
    ]
    for name, member in members.items():
        if inspect.isfunction(member) and name not in wrong:
            types = [p.annotation for p in inspect.signature(member).parameters.values()][1:]
            # Of a union, standard TensorRT gets the first type and RTX the last.
            types = [(typing.get_args(kind) or [kind])[-1 if rtx else 0] for kind in types]
            if not any(accepts(one, types) for one in re.findall(r"\((self: .*)\) -> ", real[name])):
                wrong.append(name)
    return wrong


def test_rtx_has_every_call_and_a_wrong_call_would_show(monkeypatch):
    pytest.importorskip("tensorrt_rtx")

    def set_input_shape(self, shape: tuple, name: str): ...

    assert mismatches("tensorrt_rtx", rtx=True) == []
    monkeypatch.setattr(api.IExecutionContext, "set_input_shape", set_input_shape)
    monkeypatch.setattr(api.IExecutionContext, "execute_async_v2", None, raising=False)
    wrong = mismatches("tensorrt_rtx", rtx=True)
    assert wrong == ["IExecutionContext.execute_async_v2", "IExecutionContext.set_input_shape"]


@pytest.mark.skipif(not os.environ.get("SANLITE_PYPI"), reason="downloads from PyPI; set SANLITE_PYPI=1")
@pytest.mark.parametrize("release", RELEASES)
def test_standard_tensorrt_has_every_call(tmp_path, release):
    install = ["install", "-q", "--no-deps", "--no-compile", "--only-binary=:all:", "--target", tmp_path]
    subprocess.run([sys.executable, "-m", "pip", *install, f"tensorrt-cu12-bindings=={release}"], check=True)
    source = "".join(f"void *{symbol}(void) {{ return 0; }}" for symbol in SYMBOLS.split())
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        empty = tmp_path / f"lib{library}.so.{release.split('.')[0]}"
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", empty], input=source.encode(), check=True)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path)}
    assert mismatches("tensorrt_bindings", rtx=False, environment=environment) == []
