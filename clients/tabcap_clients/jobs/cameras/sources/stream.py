"""A live camera. One thread only receives packets, which is cheap and never falls behind; a frame is decoded on demand,
from the newest key frame, so a slow model skips frames and adds no delay."""

import io
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import cast

import av
import numpy as np

from tabcap_clients.jobs.cameras.live.addresses import Address
from tabcap_clients.jobs.cameras.outputs.clips import Clip, save_clip
from tabcap_clients.jobs.cameras.sources import decoding
from tabcap_clients.jobs.cameras.sources.footage import Frame, Silence

SCHEMES = ("rtsp", "rtsps", "http", "https")
TIMEOUT = 10.0  # seconds of silence after which a connection is given up
LOST = 5.0  # seconds that a sample is overdue when the camera counts as lost
FIRST_FRAME = 15.0  # the same at the start, when a key frame must be waited for
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 4.0
SLOWEST = 0.9  # the pace of a camera's clock while it is ahead of the machine's
MOST_BYTES = 64 * 2**20  # of packets held for clips
# Without the last two, FFmpeg listens for five seconds before it gives a frame.
_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "probesize": "32", "analyzeduration": "0"}
SILENT = "it sends no pictures"
_CLOCK = Fraction(1, 1000)


@dataclass(frozen=True)
class _Received:
    number: int
    time: float
    """By this machine's clock, since an MJPEG stream's own times assume 25 frames a second."""
    packet: av.Packet


class SteadyClock:
    """The time of day, which never goes back. After the machine's clock is set back, it runs slow until they meet."""

    def __init__(self, not_before: float) -> None:
        self._last, self._ticks = not_before, time.monotonic()
        self._lock = threading.Lock()

    def __call__(self) -> float:
        with self._lock:
            earlier, self._ticks = self._ticks, time.monotonic()
            self._last = max(time.time(), self._last + SLOWEST * (self._ticks - earlier))
            return self._last


class _Connection:
    """What one connection has sent. It outlives the connection, for the clips of the events that end with it."""

    def __init__(self, stream: av.VideoStream) -> None:
        source = stream.codec_context
        self.decoder = cast(av.VideoCodecContext, av.CodecContext.create(source.name, "r"))
        self.decoder.extradata, self.decoder.thread_count = source.extradata, 1
        self.decoder.options = dict(decoding.STRICT)
        self.template = av.open(io.BytesIO(), "w", format="null").add_stream_from_template(stream, opaque=True)
        self.received: deque[_Received] = deque()
        self.bytes = 0
        self.key: _Received | None = None
        self.key_interval = float("inf")
        self.decoded: int | None = None
        """The last packet that the decoder took; None if it needs a key frame."""
        self.sampled = -1
        self.size: tuple[int, int] | None = None

    def hold(self, new: _Received, seconds: float) -> None:
        if new.packet.is_keyframe or new.number == 0:  # some cameras refresh without ever marking a key frame
            if self.key and self.key.packet.is_keyframe:
                self.key_interval = new.time - self.key.time
            self.key = new
        self.received.append(new)
        self.bytes += new.packet.size
        while len(self.received) > 1 and (self.bytes > MOST_BYTES or self.received[0].time < new.time - seconds):
            self.bytes -= self.received.popleft().packet.size

    def decode(self, packets: list[_Received], at_once: bool) -> av.VideoFrame | None:
        """The last frame, if it is sound. `at_once` takes even one that the decoder holds back, expecting B-frames."""
        self.sampled, frames = packets[-1].number, list[av.VideoFrame]()
        if packets[0].number - 1 != self.decoded:
            self.decoder.flush_buffers()
        for one in packets:
            packet = decoding.blank_notes(decoding.copy_packet(one.packet), self.decoder)
            frames = self.decoder.decode(packet)[-1:] or frames
        self.decoded = self.sampled
        if not frames and at_once:
            self.decoded, frames = None, self.decoder.decode(None)
        if not frames or frames[-1].is_corrupt:
            return None
        self.size = frames[-1].width, frames[-1].height
        return frames[-1]


class LiveStream:
    def __init__(self, address: Address, every: float, held: float, not_before: float = 0) -> None:
        """Packets are `held` for that many seconds."""
        self.clock = SteadyClock(not_before)
        self._address, self._every, self._held = address, every, held
        self.sooner: float | None = None
        """While it is set, the next frame is also due that many seconds after the last."""
        self._fault = SILENT
        """Why there is no frame, whenever there is none."""
        self._connection: _Connection | None = None
        self._news, self._closed = threading.Condition(), threading.Event()
        self._beat = self._last = 0.0
        threading.Thread(target=self._keep_receiving, name="tabcap-stream", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def frames(self, origin: datetime, last: float | None, stop: threading.Event) -> Iterator[Frame | Silence]:
        """Until `stop` is set. Times count from `origin`, and `last` is that of the latest sample before these."""
        overdue, is_broken_off = time.monotonic() + FIRST_FRAME, True
        while not stop.is_set():
            if found := self._next_frame(0.5):
                arrived, pixels = found
                now = round(max(arrived - origin.timestamp(), (last or 0) + 0.001), 3)
                is_gap = is_broken_off or now - (last or 0) > self._every + 2 * LOST
                yield Frame(f"sample-{round(now * 1000)}", now, pixels, gap_from=last if is_gap else None)
                last, overdue, is_broken_off = now, time.monotonic() + self._every + LOST, False
            elif time.monotonic() > overdue:
                yield Silence(self.clock() - origin.timestamp(), self._fault)
                overdue, is_broken_off = math.inf, True

    def _next_frame(self, timeout: float) -> tuple[float, np.ndarray] | None:
        """When the next sample is due, the newest frame and its time; None if that takes longer than `timeout`."""
        with self._news:
            packets = self._news.wait_for(self._due_packets, timeout)
            connection = self._connection
        if not packets or not connection:
            return None
        try:
            frame = connection.decode(packets, at_once=self._keys_suffice(connection))
        except av.FFmpegError:
            connection.decoded, self._fault = None, f"its pictures cannot be decoded, or are {decoding.TOO_LARGE}"
            return None
        if not frame:
            return None
        now, self._fault = packets[-1].time, SILENT
        # A sample that is a little late keeps the beat; after a later one, the beat starts afresh.
        if self.sooner is None or now >= self._beat:
            self._beat = (self._beat if now - self._beat < self._every / 2 else now) + self._every
        self._last = now
        return now, decoding.as_shown(frame, connection.decoder.sample_aspect_ratio)

    def cut(self, start: float, end: float, out: Path, name: str) -> Clip | None:
        """Times are this machine's, in seconds since 1970."""
        with self._news:
            connection = self._connection
            received = list(connection.received) if connection else []
        keys = [at for at, one in enumerate(received) if one.packet.is_keyframe]
        if not connection or not keys:
            return None
        first = max((at for at in keys if received[at].time <= start), default=keys[0])
        # The camera's own times are steadier than those at which its packets arrived.
        lead = received[first].time - _shown_at(received[first].packet)
        packets = ((lead + _shown_at(one.packet), one.packet) for one in received[first:] if one.time <= end)
        return save_clip(out, name, packets, connection.template, connection.size)

    @property
    def _due(self) -> float:
        return self._beat if self.sooner is None else min(self._beat, self._last + self.sooner)

    def _keys_suffice(self, connection: _Connection) -> bool:
        """Key frames come as often as samples, so no other frame needs decoding."""
        return connection.key_interval <= 1.1 * min(self._every, self.sooner or math.inf)

    def _due_packets(self) -> list[_Received]:
        connection = self._connection
        if not connection or not (key := connection.key):
            return []
        newest = connection.received[-1]
        if self._keys_suffice(connection) and newest.time - key.time < 2 * self._every:
            is_due = key.number > connection.sampled and key.time >= self._due - connection.key_interval / 2
            return [key] if is_due else []
        if newest.number <= connection.sampled or newest.time < self._due:
            return []
        if connection.decoded is None and key.number <= connection.sampled and not self._keys_suffice(connection):
            return []  # damaged since the last key frame
        first = key.number if connection.decoded is None else max(key.number, connection.decoded + 1)
        return list(islice(reversed(connection.received), newest.number - first + 1))[::-1]

    def _keep_receiving(self) -> None:
        pause = FIRST_PAUSE
        while not self._closed.is_set():
            began = time.monotonic()
            try:
                self._fault = self._receive()
            except av.FFmpegError as error:  # its message quotes the address, with the password
                self._fault = "it does not answer" if isinstance(error, av.ExitError) else error.strerror or "it failed"
            except Exception as error:  # no oddity of one camera's may end the attempts
                self._fault = type(error).__name__
            pause = FIRST_PAUSE if time.monotonic() - began > TIMEOUT else min(2 * pause, LONGEST_PAUSE)
            self._closed.wait(pause)

    def _receive(self) -> str:
        """Why it ended. When a publisher dies, the packets simply stop."""
        options = _OPTIONS if self._address.scheme.startswith("rtsp") else {"analyzeduration": "100000"}
        options = options | decoding.SIZE_LIMIT
        with av.open(self._address.url, options=options, timeout=TIMEOUT, metadata_errors="replace") as container:
            stream = decoding.main_stream(container)
            if stream is None:
                return "it sends no video"
            connection, began = _Connection(stream), self.clock()
            is_untimed = stream.codec_context.name == "mjpeg"
            for number, original in enumerate(packet for packet in container.demux(stream) if packet.size):
                if self._closed.is_set():
                    break
                packet, now = decoding.copy_packet(original), self.clock()
                if is_untimed:
                    packet.time_base, packet.is_keyframe, packet.duration = _CLOCK, True, 0
                    packet.pts = packet.dts = round((now - began) / _CLOCK)
                with self._news:
                    connection.hold(_Received(number, now, packet), self._held)
                    self._connection = connection
                    if now >= self._due - self._every / 2:
                        self._news.notify()
        return "the stream has ended"


def _shown_at(packet: av.Packet) -> float:
    return float((packet.pts or 0) * (packet.time_base or 0))
