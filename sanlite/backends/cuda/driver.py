"""Opening a device through whichever Python binding of the CUDA driver is installed."""

from importlib.util import find_spec

from sanlite import install
from sanlite.backends.cuda.device import Device
from sanlite.errors import BackendError


def open_device(index: int) -> Device:
    """Device `index` through cuda-bindings, or through pycuda where only that is installed."""
    if find_spec("cuda") and find_spec("cuda.bindings"):
        if fault := install.driver_fault("cuda-bindings", "nvidia-cuda-nvrtc"):
            raise BackendError(fault)
        from sanlite.backends.cuda.device_bindings import BindingsDevice

        return BindingsDevice(index)
    if find_spec("pycuda"):
        from sanlite.backends.cuda.device_pycuda import PycudaDevice

        return PycudaDevice(index)
    raise BackendError(f"CUDA needs cuda-bindings or pycuda; {install.cure('cuda')}")
