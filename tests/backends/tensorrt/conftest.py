import pytest


@pytest.fixture
def standin(monkeypatch):
    """Call it to put a stand-in TensorRT and GPU in place of the real ones; it gives their `world`."""
    from sanlite.backends.cuda import pipeline
    from sanlite.backends.tensorrt import backend, folder
    from sanlite.backends.tensorrt.library import Library
    from sanlite.export import engine
    from tests.backends.cuda.standin import StandInDevice
    from tests.backends.tensorrt import standin_tensorrt

    standin_tensorrt.reset()

    def install(rtx=False, version="10.3.0", gpu="stand-in", graphs=True):
        def open_standin(index):
            device = StandInDevice(index, graphs)
            device.name = gpu
            standin_tensorrt.world.devices.append(device)
            return device

        library = Library(standin_tensorrt.module(rtx, version))
        for module in (backend, engine, folder):
            monkeypatch.setattr(module, "open_library", lambda: library)
        for module in (backend, engine, folder, pipeline):
            monkeypatch.setattr(module, "open_device", open_standin)
        monkeypatch.setattr("sanlite.backends.select._has_driver", lambda: True)
        return standin_tensorrt.world

    return install
