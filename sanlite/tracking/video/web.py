"""HTTP and HTTPS, fetched by Python for FFmpeg.

FFmpeg's own client checks no certificate of an HLS segment, passes over a segment that fails, and does not
say whether a stream ended or broke.
"""

import base64
import http.client
import io
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urljoin

import av

from sanlite.tracking.video import sources

# `urlsplit` refuses a password that holds a bracket.
_LOGIN = re.compile(r"(?P<scheme>\w+://)(?P<user>[^:/?#]*):?(?P<password>[^/?#]*)@")
_LINK = re.compile(r'^[^#\s][^\r\n]*|(?<=URI=")[^"]+', re.MULTILINE)


class Web:
    """The requests of one connection. FFmpeg calls back for them, so a failure reads as the end of the data.

    Attributes:
        fault: The first failure, in words that hold no part of a URL.
        segment: For HLS, the seconds of its longest segment; else 0.
        finished: Whether the server marks the end: by a length, by a last chunk, or in its playlist.
    """

    def __init__(self, address: str) -> None:
        self.fault, self.segment, self.finished = "", 0.0, False
        self._opener = request.build_opener(request.HTTPCookieProcessor())
        self._opener.addheaders = [("User-Agent", "sanlite")]
        self._passwords: request.HTTPPasswordMgrWithDefaultRealm | None = None
        self.body = _Body(self, address)

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, http.client.HTTPException, av.FFmpegError) as error:
            self.fault = self.fault or _cause(error)

    def get(self, address: str, start: int, end: int | None) -> Any:
        if not re.match("(?i)https?://", address):  # a playlist must not name a local file
            raise ValueError
        if login := _LOGIN.match(address):
            address = login["scheme"] + address[login.end() :]
            self._log_in(urljoin(address, "/"), unquote(login["user"]), unquote(login["password"]))
        wanted = {"Range": f"bytes={start}-{end - 1 if end else ''}"}
        asked = request.Request(quote(address, "%/:=&?~#+!$,;'@()*[]|"), headers=wanted)
        response = self._opener.open(asked, timeout=sources.SILENCE)
        if start and response.status != 206:
            response.close()
            raise OSError(0, "the server cannot send part of a file")
        return response

    def _log_in(self, server: str, user: str, password: str) -> None:
        if self._passwords is None:
            self._passwords = request.HTTPPasswordMgrWithDefaultRealm()
            self._opener.add_handler(request.HTTPDigestAuthHandler(self._passwords))
            self._opener.add_handler(request.HTTPBasicAuthHandler(self._passwords))
        self._passwords.add_password(None, server, user, password)

    def open(self, address: str, _: int, options: dict[str, str]) -> io.IOBase:
        """A playlist, key or segment of HLS."""
        start, end = int(options.get("offset", 0)), int(options.get("end_offset", 0))
        body = _Body(self, address.removeprefix("crypto+"), start, end, may_seek=False)
        if not address.startswith("crypto+"):
            return body
        with body, self.guard():
            inline = f"crypto:data:video/mp2t;base64,{base64.b64encode(body.readall()).decode()}"
            keys = {name: options[name] for name in ("key", "iv")}
            with av.open(inline, format="data", container_options=keys) as plain:
                return io.BytesIO(b"".join(map(bytes, plain.demux())))
        return io.BytesIO()

    def read_playlist(self, address: str, content: bytes) -> bytes:
        """Note what it says, and complete its links, since FFmpeg does not learn of a redirection."""
        text = content.decode(errors="replace")
        if longest := re.search(r"#EXT-X-TARGETDURATION:\s*(\d+)", text):
            self.segment, self.finished = max(1.0, float(longest[1])), "#EXT-X-ENDLIST" in text
        return _LINK.sub(lambda link: urljoin(address, link[0]), text).encode()


class _Body(io.RawIOBase):
    """One address as a file."""

    def __init__(
        self, web: Web, address: str, start: int = 0, end: int | None = None, may_seek: bool = True
    ) -> None:
        self._web, self.name, self.size, self.is_playlist = web, address, None, False
        self._response: Any = io.BytesIO()
        self._position = self._reached = 0  # where FFmpeg wants to read, and where the response is
        self._seekable = False
        if web.fault:
            return
        with web.guard():
            self._response = response = web.get(address, start, end)
            self.name, self.size = response.url, response.length
            if response.peek(7).startswith(b"#EXTM3U"):
                with response:
                    text = web.read_playlist(self.name, response.read())
                self._response, self.is_playlist = io.BytesIO(text), b"#EXT-X-" in text
            elif may_seek:
                web.finished = response.chunked or self.size is not None
                self._seekable = response.status == 206 and self.size is not None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._seekable

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self.size or 0)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        if self._web.fault or (self._seekable and self._position >= (self.size or 0)):
            return b""
        with self._web.guard():
            if self._position != self._reached:
                self._response.close()
                self._response = self._web.get(self.name, self._position, None)
            block: bytes = self._response.read1(size)
            if not block and getattr(self._response, "length", None):
                raise http.client.IncompleteRead(b"")
            self._position = self._reached = self._position + len(block)
            return block
        return b""

    def close(self) -> None:
        self._response.close()
        super().close()


def _cause(error: object) -> str:
    """Never the error's own text, which may quote the URL."""
    if isinstance(error, HTTPError):
        error.close()
        return f"the server answers {error.code} {http.client.responses.get(error.code, '')}"
    if isinstance(error, URLError):
        error = error.reason
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); {sources.OWN_CERTIFICATE}"
    if isinstance(error, TimeoutError):
        return f"no data for {sources.SILENCE:g} s"
    if isinstance(error, http.client.IncompleteRead | http.client.RemoteDisconnected):
        return "the connection closed before the end"
    return getattr(error, "strerror", None) or "the URL or the server's answer is malformed"
