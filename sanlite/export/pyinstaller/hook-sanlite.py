"""What PyInstaller cannot see from the imports: the models, the data files and modules loaded by name."""

from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, copy_metadata

from sanlite.model.bundle import MODELS

_PACKAGE = Path(__file__).parents[2]

datas = [
    *collect_data_files("sanlite", includes=["**/*.csv", "**/*.cu", "**/*.jpg", "**/*.toml"]),
    (str(MODELS), "sanlite/models"),  # only the open ones, where the open wheel is installed
    *copy_metadata("sanlite"),  # the licences, and the extras that messages name
]
# Listed from the files, since PyInstaller's `collect_submodules` would import PyTorch.
hiddenimports = [
    ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(_PACKAGE.rglob("*.py"))
    if path.parent.name != "pyinstaller"
] + ["sanlite.backends.native._core", "av", "pillow_heif"]
# The extras weigh gigabytes. An app that imports one itself still gets it.
excludedimports = [
    *("cuda", "pycuda", "tensorrt", "tensorrt_rtx"),
    *("h5py", "huggingface_hub", "matplotlib", "onnx", "ray", "safetensors", "scipy", "torch"),
]
