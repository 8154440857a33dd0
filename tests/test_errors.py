from pathlib import PurePosixPath

import pytest

from sanlite.errors import redact


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://cam.local/video?user=a&pwd=SECRET", "http://cam.local"),
        ("https://host:8443?token=SECRET", "https://host:8443"),
        ("https://host/a.jpg#SECRET", "https://host"),
        ("rtmp://host/live/SECRET", "rtmp://host"),
        ("rtsp://host/user=a_password=SECRET", "rtsp://host"),
        ("rtsp://a:SECRET@[::1]:554/1", "rtsp://[::1]:554"),
        ("rtsp://a:SE@CRET@host/1", "rtsp://host"),
        ("rtsp://a:SE/CRET@host/1", "rtsp://..."),
        ("rtsp://a:1234#CRET@host/1", "rtsp://..."),
        ("rtsp://a:SECRET", "rtsp://a"),
        ("https://host/?mail=a@SECRET", "https://host"),
        (" HTTP://host;key=SECRET", "HTTP://host"),
        (PurePosixPath("https://a:SECRET@host/a.jpg"), "https://host"),
        ("a:SECRET@host", "host"),
        ("a:SECRET@host:554/1", "host:554"),
        ("host/video?token=SECRET", "host"),
        ("10.0.0.2:554/user=a_password=SECRET", "10.0.0.2:554"),
    ],
)
def test_only_the_scheme_host_and_port_of_a_url_are_shown(url, shown):
    assert redact(url) == shown


@pytest.mark.parametrize(
    "path", ["a.mp4", "12:30.mp4", "icon@2x.png", r"C:\me@home\a.jpg", "C:/me@home/a.jpg", "day=1/why?.jpg"]
)
def test_a_path_is_shown_whole(path):
    assert redact(path) == path
