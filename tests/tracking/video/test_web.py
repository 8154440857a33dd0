"""Web servers on loopback: certificates, logins, ranges and HLS."""

import base64
import shutil
import subprocess
import time

import pytest
from PIL import Image

from sanlite import InputError, VideoReader
from tests.tracking.clips import encode_frames, noise
from tests.tracking.video.servers import files_in, frames_numbered, number_of, rtsp_camera, sending, site

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::DeprecationWarning")
ALL = list(range(30))


def numbers(url, **settings):
    with VideoReader(url, **settings) as reader:
        return [number_of(frame) for _, frame in reader]


def hls(folder, **layout):
    """Three segments of ten frames."""
    layout = {"hls_time": "0.3", "hls_list_size": "0", **layout}
    return encode_frames(folder / "a.m3u8", frames_numbered(ALL), "libx264", **layout)


def playlist(segments, seconds, finished=False):
    lines = ["#EXTM3U", f"#EXT-X-TARGETDURATION:{seconds}", f"#EXT-X-MEDIA-SEQUENCE:{segments[0]}"]
    lines += [f"#EXTINF:0.4,\na{number}.ts" for number in segments] + ["#EXT-X-ENDLIST"] * finished
    return sending("\n".join(lines).encode() + b"\n", "length")


def live_site(folder, *playlists):
    """Each load of the playlist gets the next answer, or the last again."""
    hls(folder)
    waiting = list(playlists)

    def answer(request):
        if request.path != "/live":
            return files_in(folder)(request)
        (waiting.pop(0) if len(waiting) > 1 else waiting[0])(request)

    return site(answer)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Self-signed, with their keys: one for the loopback address, and one for another host."""
    if not shutil.which("openssl"):
        pytest.skip("no openssl to make certificates")
    made = {}
    for name, host in (("ours", "IP:127.0.0.1"), ("other", "DNS:other.invalid")):
        made[name] = path = tmp_path_factory.mktemp(name) / "both.pem"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj"
        named = [f"/CN={host.partition(':')[2]}", "-addext", f"subjectAltName={host}"]
        path.write_bytes(subprocess.run([*command.split(), *named], capture_output=True, check=True).stdout)
    return made


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["https", "segments", "rtsps"])
@pytest.mark.parametrize(("shown", "trusted"), [("ours", "ours"), ("ours", "other"), ("other", "other")])
def test_certificates_are_checked(tmp_path, monkeypatch, certificates, protocol, shown, trusted):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates[trusted]))
    path = hls(tmp_path)
    with (
        site(files_in(tmp_path)) as plain,
        site(files_in(tmp_path), certificates[shown]) as secure,
        rtsp_camera(ALL, certificate=certificates[shown]) as camera,
    ):
        path.write_text(path.read_text().replace("\na", f"\n{secure}/a"))
        url = {"https": f"{secure}/a.m3u8", "segments": f"{plain}/a.m3u8", "rtsps": camera}[protocol]
        if shown == trusted == "ours":
            with VideoReader(url, live=False) as reader:
                assert number_of(next(iter(reader))[1]) == 0
        else:
            with pytest.raises(InputError, match=r"cannot open .*SSL_CERT_FILE"):
                VideoReader(url)


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
def test_a_login_in_the_url_is_used_for_segments_too(tmp_path, scheme):
    hls(tmp_path)
    wanted = base64.b64encode(b"me:p@s[s").decode() if scheme == "Basic" else 'username="me"'

    def answer(request):
        if wanted in request.headers.get("Authorization", ""):
            return files_in(tmp_path)(request)
        request.send_response(401)
        request.send_header("WWW-Authenticate", f'{scheme} realm="camera", nonce="1", qop="auth"')
        request.end_headers()

    with site(answer) as url:
        assert numbers(url.replace("//", "//me:p%40s[s@") + "/a.m3u8") == ALL
        variant = f"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\n{url.replace('//', '//me:p%40s%5Bs@')}/a.m3u8\n"
        with site(sending(variant.encode(), "length")) as other:
            assert numbers(other) == ALL
        with pytest.raises(InputError, match="401 Unauthorized"):
            VideoReader(f"{url}/a.m3u8")


def test_an_mp4_with_its_index_at_the_end_is_read_by_ranges(tmp_path):
    frames = [
        frame.from_ndarray(pixels, "bgr24")
        for frame, pixels in zip(frames_numbered(ALL), noise(30), strict=True)
    ]
    path = encode_frames(tmp_path / "a.mov", frames, "rawvideo")
    with site(files_in(tmp_path)) as url, VideoReader(f"{url}/a.mov") as reader:
        assert path.stat().st_size > 500_000 and not reader.live
        assert all((frame == pixels).all() for (_, frame), pixels in zip(reader, noise(30), strict=True))


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"hls_segment_type": "fmp4"},
        {"hls_flags": "single_file"},
        {"hls_enc": "1", "hls_enc_key_url": "k"},
    ],
    ids=["plain", "fragments", "ranges", "encrypted"],
)
def test_a_finished_playlist_is_a_recording(tmp_path, monkeypatch, layout):
    monkeypatch.chdir(tmp_path)
    hls(tmp_path, **layout)
    for key in tmp_path.glob("*.key"):
        shutil.copy(key, tmp_path / "k")
    with site(files_in(tmp_path)) as url, VideoReader(f"{url}/a.m3u8?token=1") as reader:
        assert not reader.live and [number_of(frame) for _, frame in reader] == ALL


def test_a_missing_segment_is_named_and_a_local_file_is_not_read(tmp_path):
    path = hls(tmp_path)
    with site(files_in(tmp_path)) as url:
        for name, message in (("gone.ts", "404"), ((tmp_path / "a2.ts").as_uri(), "malformed")):
            (tmp_path / "b.m3u8").write_text(path.read_text().replace("a2.ts", name))
            with pytest.raises(InputError, match=message):
                numbers(f"{url}/b.m3u8")


@pytest.mark.slow
def test_live_hls_is_followed_to_its_end_and_a_reader_that_keeps_up_loses_nothing(tmp_path):
    loads = playlist([0, 1], 10), playlist([0, 1, 2], 10), playlist([1, 2], 10, finished=True)
    with live_site(tmp_path, *loads) as url, VideoReader(f"{url}/live") as reader:
        seen = [time.sleep(0.028) or number_of(frame) for _, frame in reader]
    assert reader.live and seen == ALL and reader.dropped == 0 and not reader.lost


@pytest.mark.slow
@pytest.mark.parametrize("finished", [False, True])
def test_after_a_break_in_hls_no_frame_comes_twice(tmp_path, finished):
    def down(request):
        request.send_error(503)

    loads = playlist([0, 1], 9), down, down, playlist([0, 1, 2], 9, finished), playlist([2], 9, True)
    with live_site(tmp_path, *loads) as url:
        frames = list(VideoReader(f"{url}/live"))
    assert [number_of(frame) for _, frame in frames] == ALL and frames[-1][0] == pytest.approx(29 / 25)


@pytest.mark.slow
def test_a_playlist_that_stops_growing_is_a_break(tmp_path):
    with live_site(tmp_path, playlist([0, 1], 1)) as url, VideoReader(f"{url}/live", False, 0) as reader:
        assert len(list(reader)) == 20 and reader.lost


@pytest.mark.parametrize("layout", [{}, {"hls_segment_type": "fmp4"}], ids=["plain", "fragments"])
def test_the_links_of_a_redirected_variant_start_from_where_it_is(tmp_path, layout):
    (tmp_path / "moved").mkdir()
    hls(tmp_path / "moved", **layout)
    (tmp_path / "all.m3u8").write_text("#EXTM3U\r\n#EXT-X-STREAM-INF:BANDWIDTH=1000\r\na.m3u8\r\n")

    def answer(request):
        if request.path != "/a.m3u8":
            return files_in(tmp_path)(request)
        request.send_response(302)
        request.send_header("Location", "/moved/a.m3u8")
        request.end_headers()

    with site(answer) as url:
        assert numbers(f"{url}/all.m3u8") == ALL


def test_an_animated_avif_is_not_taken_for_its_still(tmp_path):
    first, *rest = (Image.new("L", (32, 32), 8 * number + 4).convert("RGB") for number in range(5))
    first.save(tmp_path / "a.avif", save_all=True, append_images=rest, duration=100)
    with site(files_in(tmp_path)) as url:
        assert numbers(f"{url}/a.avif") == ALL[:5]


def test_of_several_variants_only_the_first_is_fetched_whole(tmp_path):
    (tmp_path / "other").mkdir()
    hls(tmp_path)
    encode_frames(
        tmp_path / "other/a.m3u8", frames_numbered(ALL * 9), "libx264", hls_time="0.3", hls_list_size="0"
    )
    variants = (f"#EXT-X-STREAM-INF:BANDWIDTH=1000\n{name}\n" for name in ("a.m3u8", "other/a.m3u8"))
    (tmp_path / "all.m3u8").write_text("#EXTM3U\n" + "".join(variants))
    asked = []
    with site(lambda request: asked.append(request.path) or files_in(tmp_path)(request)) as url:
        assert numbers(f"{url}/all.m3u8") == ALL and "/other/a26.ts" not in asked
