"""Live cameras and receivers on loopback: real mediamtx and mosquitto, and plain HTTP servers."""

import io
import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import quote

import av
from paho.mqtt import client as mqtt
from PIL import Image

import needs
from served import wait_until

PASSWORD = "s3cr@t#Word"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _server(command, folder, port):
    with (
        (folder / "servers.log").open("a") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as run,
    ):
        try:
            wait_until(lambda: listens(port))
            yield port
        finally:
            run.kill()


def mediamtx(folder):
    """Yields its port. It wants the user admin with `PASSWORD`."""
    port, user = free_port(), {"user": "admin", "pass": PASSWORD}
    settings = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "paths": {"all_others": None}}
    settings |= {"authInternalUsers": [user | {"permissions": [{"action": "publish"}, {"action": "read"}]}]}
    settings |= dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    return _server([needs.program("mediamtx"), "mediamtx.yml"], folder, port)


def mosquitto(folder, port):
    (folder / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    return _server([needs.program("mosquitto"), "-c", "mosquitto.conf"], folder, port)


@contextmanager
def subscribed(port, topics="tabcap/#"):
    """Yields the list of what comes, as topic and text."""
    messages, ready, client = [], threading.Event(), mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_message = lambda client, _, message: messages.append((message.topic, message.payload.decode("latin-1")))
    client.on_subscribe = lambda *_: ready.set()
    client.connect("127.0.0.1", port)
    client.subscribe(topics, qos=1)
    client.loop_start()
    try:
        assert ready.wait(60)
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()


@contextmanager
def publishing(port, path, picture, rate=10, group=10):
    """A camera that sends, as H.264, whatever `picture()` returns."""

    def run():
        address = f"rtsp://admin:{quote(PASSWORD)}@127.0.0.1:{port}/{path}"
        with av.open(address, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as container:
            stream = container.add_stream("libx264", rate, {"preset": "ultrafast", "tune": "zerolatency"})
            stream.height, stream.width = picture().shape[:2]
            stream.gop_size, stream.thread_count, began = group, 1, time.monotonic()
            for number in count():
                if stop.wait(began + number / rate - time.monotonic()):
                    return
                frame = av.VideoFrame.from_ndarray(picture(), "rgb24")
                frame.pts, frame.time_base = number, Fraction(1, rate)
                container.mux(stream.encode(frame))

    stop = threading.Event()
    (thread := threading.Thread(target=run)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def _http(**methods):
    handler = type("Handler", (BaseHTTPRequestHandler,), methods | {"log_message": lambda *_: None})
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def mjpeg(picture, rate=10):
    """Yields the address of a camera that sends whatever `picture()` returns."""

    def get(request):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        with suppress(OSError):
            while True:
                Image.fromarray(picture()).save(jpeg := io.BytesIO(), "JPEG", quality=90)
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
                request.wfile.write(head + jpeg.getvalue() + b"\r\n")
                time.sleep(1 / rate)

    return _http(do_GET=get)


def playing(path, pause):
    """Yields the address of a camera that sends a file's bytes again and again, with a pause between."""

    def get(request):
        request.send_response(200)
        request.end_headers()
        with suppress(OSError):
            while True:
                request.wfile.write(path.read_bytes())
                time.sleep(pause)

    return _http(do_GET=get)


@contextmanager
def webhook(status=lambda event: 200):
    """Yields its address and the list of the events that it took, each with the time at which it `arrived`."""
    taken = []

    def post(request):
        event = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        code = status(event)
        request.send_response(code)
        request.end_headers()
        if code == 200:
            taken.append(event | {"arrived": time.time()})

    with _http(do_POST=post) as address:
        yield address, taken
