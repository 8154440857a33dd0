"""What export/open_wheel.py keeps of a wheel. .ci/check-install installs and runs the real one."""

import base64
import hashlib
import json
import runpy
import zipfile
from importlib import metadata

import pytest

from tests.conftest import ROOT

convert = runpy.run_path(str(ROOT / "export/open_wheel.py"))["convert"]

METADATA = """Metadata-Version: 2.4
Name: sanlite
Version: 1.0
License-Expression: MIT AND Apache-2.0 AND LicenseRef-non-commercial-research
Requires-Dist: av>=17.1
Requires-Dist: numpy>=1.23
Requires-Dist: pillow-heif>=1.8
Requires-Dist: av>=17.1; extra == "video"
"""


def full_wheel(folder, licences):
    path = folder / "sanlite-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name in ("__init__.py", "analysis/mean_face.csv", "agents/train/ibug68.csv", "models/stray.npz"):
            wheel.writestr(f"sanlite/{name}", name)
        for name, licence in licences.items():
            wheel.writestr(f"sanlite/models/{name}/model.json", json.dumps(licence and {"licence": licence}))
            wheel.writestr(f"sanlite/models/{name}/layers.npz", name)
        wheel.writestr("sanlite-1.0.dist-info/METADATA", METADATA)
        wheel.writestr("sanlite-1.0.dist-info/RECORD", "")
    return path


def test_only_models_that_record_the_open_licence_are_kept_and_the_metadata_says_so(tmp_path):
    licences = {"mine": "Apache-2.0", "mine/old": "Research only", "san-open": "Research only", "bare": {}}
    path = convert(full_wheel(tmp_path, licences), tmp_path / "dist")
    assert path.name == "sanlite-1.0+open-py3-none-any.whl"
    with zipfile.ZipFile(path) as wheel:
        names = wheel.namelist()
    assert {name.removeprefix("sanlite/") for name in names if name.startswith("sanlite/")} == {
        "__init__.py",
        "analysis/mean_face.csv",
        "models/mine/model.json",
        "models/mine/layers.npz",
    }

    (package,) = metadata.distributions(path=[str(path)])
    assert (package.version, package.metadata["License-Expression"]) == ("1.0+open", "MIT AND Apache-2.0")
    assert package.requires == ["numpy>=1.23", 'av>=17.1; extra == "video"']
    assert [str(file) for file in package.files] == names
    for file in package.files[:-1]:
        assert base64.urlsafe_b64decode(file.hash.value + "=") == hashlib.sha256(file.read_binary()).digest()


def test_a_wheel_with_no_open_model_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="holds no model under Apache"):
        convert(full_wheel(tmp_path, {"san": "Research only"}), tmp_path / "dist")
    assert not (tmp_path / "dist").exists()
