#!/usr/bin/env bash
# Installs this checkout on JetPack 6.1+ or 7: export/jetson/install.sh [VENV], by default ./.venv
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
venv=${1:-.venv}

pattern='s/^# R\([0-9]*\) .*REVISION: \([0-9]*\).*/\1.\2/p'
release=$(sed -n "$pattern" "${TEGRA_RELEASE:-/etc/nv_tegra_release}" 2>/dev/null || true)
# cuda-bindings must have the major version of the system's CUDA. Before 36.4, TensorRT is 8.6 or older.
case $release in
    36.[4-9]) bindings='cuda-bindings>=12.8,<13' ;;
    38.* | 39.*) bindings='cuda-bindings>=13,<14' ;;
    *)
        echo "This needs JetPack 6.1 or later in the 6 or 7 series (Jetson Linux 36.4 to 39)," \
            "and found Jetson Linux ${release:-nowhere}." >&2
        exit 1
        ;;
esac

python3 -m venv --system-site-packages "$venv"
python=$venv/bin/python
# JetPack 6's pip builds with the system's old setuptools in such an environment, whatever a package asks for.
"$python" -m pip install 'pip>=23'
"$python" -m pip install --requirement "$here/requirements.txt" "$bindings"
if ! "$python" -c 'import cv2, tensorrt'; then
    echo "JetPack's OpenCV or TensorRT is missing: sudo apt install nvidia-jetpack" >&2
    exit 1
fi
# Its dependencies would bring pip's OpenCV, which has no GStreamer and hides the system's.
"$python" -m pip install --no-deps "$here/../.."
echo "Installed. Check it with: $venv/bin/sanlite doctor"
