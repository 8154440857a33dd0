from sanlite.backends import machine


def test_a_jetson_is_recorded_with_its_power_mode(monkeypatch, tmp_path):
    """The files and nvpmodel are stand-ins, in the form that Jetson Linux gives them."""
    files = {
        "/etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, BOARD: generic\n# KERNEL_VARIANT: oot\n",
        "/proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
        "/proc/cpuinfo": "model name\t: ARMv8 Processor rev 1 (v8l)\nFeatures\t: fp asimd asimddp\n",
    }
    monkeypatch.setattr(machine, "_read", lambda path: files.get(path, ""))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert machine.hardware()["jetson"]["power_mode"] is None

    (tmp_path / "nvpmodel").write_text("#!/bin/sh\necho 'NV Power Mode: MAXN_SUPER'\necho 2\n")
    (tmp_path / "nvpmodel").chmod(0o755)
    found = machine.hardware()
    assert found["vector_instructions"] == ["asimd", "asimddp"] and "gpus" not in found
    assert found["jetson"] == {
        "board": "NVIDIA Jetson Orin Nano Developer Kit",
        "release": "R36 (release), REVISION: 4.3, BOARD: generic",
        "power_mode": "MAXN_SUPER",
    }
    files.clear()
    assert "jetson" not in machine.hardware()
