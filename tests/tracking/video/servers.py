"""Cameras and web servers on loopback."""

import io
import re
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import cv2
import numpy as np


def numbered(number):
    return np.full((32, 32, 3), 8 * number + 5, np.uint8)


def number_of(frame):
    return int(frame.mean() // 8)


def frames_numbered(numbers):
    return [av.VideoFrame.from_ndarray(numbered(n), "bgr24").reformat(format="yuv420p") for n in numbers]


@contextmanager
def running(made, certificate):
    """Yields the server's host and port."""
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        made.socket = context.wrap_socket(made.socket, server_side=True)
    made.daemon_threads = True
    with made:
        threading.Thread(target=made.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{made.server_address[1]}"
        finally:
            made.shutdown()


@contextmanager
def site(answer, certificate=None):
    """Yields the URL of a server that gives every request to `answer`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                answer(self)

        def log_message(self, *_):
            pass

    with running(ThreadingHTTPServer(("127.0.0.1", 0), Handler), certificate) as host:
        yield f"http{'s' * bool(certificate)}://{host}"


@contextmanager
def server(*answers, certificate=None):
    """Yields a URL full of secrets. Each request gets the next answer, and those after the last an error."""
    waiting = list(answers)
    with site(lambda asked: waiting.pop(0)(asked) if waiting else asked.send_error(503), certificate) as url:
        yield url.replace("//", "//admin:secret@") + "/secret?pwd=secret"


def motion_jpeg(numbers):
    def answer(request):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        for number in numbers:
            picture = cv2.imencode(".jpg", numbered(number))[1].tobytes()
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(picture)}\r\n\r\n"
            request.wfile.write(head.encode() + picture + b"\r\n")

    return answer


def sending(content, end):
    """The answer marks its `end` by "length", "chunk" or "close", or it lacks the "promised chunk"."""

    def answer(request):
        request.protocol_version = "HTTP/1.1"
        request.send_response(200)
        if end == "length":
            request.send_header("Content-Length", len(content))
        elif end != "close":
            request.send_header("Transfer-Encoding", "chunked")
        request.end_headers()
        chunks = b"%x\r\n%b\r\n" % (len(content), content) + b"0\r\n\r\n" * (end == "chunk")
        request.wfile.write(chunks if "chunk" in end else content)

    return answer


def files_in(folder):
    """Answers as an ordinary web server, with ranges."""

    def answer(request):
        path = folder / request.path[1:].partition("?")[0]
        if not path.is_file():
            return request.send_error(404)
        content = path.read_bytes()
        start, last = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers["Range"]).groups()
        part = content[int(start) : int(last or len(content)) + 1]
        request.send_response(206)
        request.send_header("Content-Length", len(part))
        request.end_headers()
        request.wfile.write(part)

    return answer


class _Interleaved(io.RawIOBase):
    def __init__(self, connection):
        self.connection = connection

    def writable(self):
        return True

    def write(self, packet):
        is_control = 200 <= packet[1] <= 204
        self.connection.sendall(b"$" + bytes([is_control]) + len(packet).to_bytes(2, "big") + packet)


@contextmanager
def rtsp_camera(*plays, certificate=None):
    """Yields a URL. Each connection gets the frames that the next of `plays` numbers, and is then closed."""
    waiting = list(plays)
    media = "v=0\r\ns=-\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:1\r\n"
    answers = {
        "DESCRIBE": f"Content-Type: application/sdp\r\nContent-Length: {len(media)}\r\n\r\n{media}",
        "SETUP": "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
    }

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            method = ""
            with suppress(OSError, av.FFmpegError):
                while waiting and method != "PLAY" and (line := self.rfile.readline().decode()):
                    if " RTSP/" in line:
                        asked = line.split()[0]
                    elif line.startswith("CSeq"):
                        number = line
                    elif not line.strip():
                        method = asked
                        rest = answers.get(method, "\r\n")
                        self.wfile.write(f"RTSP/1.0 200 OK\r\n{number}{rest}".encode())
                if method == "PLAY":
                    self.play(waiting.pop(0))

        def play(self, numbers):
            with av.open(_Interleaved(self.connection), "w", "rtp") as container:
                stream = container.add_stream("libx264", 25, {"tune": "zerolatency"}, width=32, height=32)
                for number in numbers:
                    container.mux(stream.encode(*frames_numbered([number])))

    with running(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler), certificate) as host:
        yield f"rtsp{'s' * bool(certificate)}://{host}/user=a_password=secret"
