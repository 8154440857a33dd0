"""Build the open wheel: sanlite with only the models that anyone may ship, and with no GPL dependency.

    python export/open_wheel.py            # builds this checkout, into dist/
    python export/open_wheel.py WHEEL ...  # or converts wheels that are built already

Its version ends in +open, so neither pip nor a person takes it for the full package.
"""

import argparse
import base64
import hashlib
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

CHECKOUT = Path(__file__).resolve().parents[1]
OPEN_LICENCE = "Apache-2.0"
#: Their wheels hold x264 and x265. The extras `video` and `heic` bring them back.
GPL_DEPENDENCIES = ("av", "pillow-heif")
#: The agents' starting schedules, which their paper fitted on research data.
RESEARCH_TABLES = "sanlite/agents/train/*.csv"


def licence(wheel: zipfile.ZipFile, name: str) -> str | None:
    """That of the bundle which holds this file, by its model.json."""
    for folder in PurePosixPath(name).parents:
        if (description := f"{folder}/model.json") in wheel.namelist():
            return json.loads(wheel.read(description)).get("licence")
    return None


def is_open(wheel: zipfile.ZipFile, name: str) -> bool:
    if name.startswith("sanlite/models/"):
        return licence(wheel, name) == OPEN_LICENCE
    return not PurePosixPath(name).match(RESEARCH_TABLES)


def open_metadata(text: str) -> str:
    edits = {
        r"Version: .*": r"\g<0>+open",
        r"License-Expression: .*": f"License-Expression: MIT AND {OPEN_LICENCE}",
        **{rf"Requires-Dist: {name}\b[<>=][^;\n]*\n": "" for name in GPL_DEPENDENCIES},
    }
    for pattern, replacement in edits.items():
        text, count = re.subn(f"^{pattern}", replacement, text, count=1, flags=re.MULTILINE)
        if not count:
            sys.exit(f"this is no full wheel of sanlite: its metadata has no line like {pattern}")
    return text


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def convert(full: Path, out: Path) -> Path:
    """Write the open wheel that follows from a full one."""
    project, version, tags = full.name.split("-", 2)
    old_info, info = f"{project}-{version}.dist-info", f"{project}-{version}+open.dist-info"
    with zipfile.ZipFile(full) as wheel:
        kept = [name for name in wheel.namelist() if not name.endswith("/") and is_open(wheel, name)]
        files = {name.replace(old_info, info): wheel.read(name) for name in kept}
    if not any(name.startswith("sanlite/models/") for name in files):
        sys.exit(f"{full.name} holds no model under {OPEN_LICENCE}")
    metadata = files[f"{info}/METADATA"].decode().replace("\r\n", "\n")
    files[f"{info}/METADATA"] = open_metadata(metadata).encode()
    del files[f"{info}/RECORD"]
    record = "".join(record_line(name, content) for name, content in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    out.mkdir(parents=True, exist_ok=True)
    path = out / f"{project}-{version}+open-{tags}"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16  # a plain file that everyone may read
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wheels", nargs="*", type=Path, metavar="WHEEL")
    parser.add_argument("--out", type=Path, default=Path("dist"), help="the folder to write to")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:  # so the full wheel never lies beside the open one
        if not given.wheels:
            build = ["pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch, str(CHECKOUT)]
            subprocess.run([sys.executable, "-m", *build], check=True)
        for full in given.wheels or Path(scratch).glob("*.whl"):
            print(convert(full, given.out))


if __name__ == "__main__":
    main()
