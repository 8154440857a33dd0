"""What pyproject.toml cannot declare: the native backend, and the bundles of models/ in the wheel."""

import shutil
from glob import glob
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py


class BuildWithModels(build_py):
    def run(self):
        package = Path(self.build_lib, "sanlite")
        # An earlier build's files would go into the wheel, even those since moved or deleted.
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        if self.editable_mode:  # reads models/ where it is
            return
        for description in Path(__file__).parent.glob("models/*/model.json"):
            shutil.copytree(description.parent, package / "models" / description.parent.name)


class BuildNative(build_ext):
    def build_extension(self, extension):
        # No -march or /arch: each kernel's file names its own instruction set, so a wheel runs on any CPU of
        # its kind. Fused multiply-adds would round differently on some of them.
        if self.compiler.compiler_type == "msvc":
            extension.extra_compile_args = ["/std:c++17", "/O2", "/EHsc", "/permissive-", "/fp:precise"]
        else:
            flags = ["-std=c++17", "-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden", "-pthread"]
            extension.extra_compile_args, extension.extra_link_args = flags, ["-pthread"]
        super().build_extension(extension)

    def run(self):
        super().run()
        # Python that is started in a checkout imports the source, and would silently lose the native backend.
        self.copy_extensions_to_source()


NATIVE = Extension(
    "sanlite.backends.native._core",
    sorted(glob("sanlite/backends/native/*.cpp")),
    depends=sorted(glob("sanlite/backends/native/*.h")),
    language="c++",
    optional=True,  # without a compiler, sanlite predicts on ONNX Runtime
)

setup(cmdclass={"build_py": BuildWithModels, "build_ext": BuildNative}, ext_modules=[NATIVE])
