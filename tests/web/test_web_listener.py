"""The socket that `callboard serve` listens on."""

import socket

from callboard.host.web.serving import _listening


def test_a_body_does_not_wait_for_its_headers_to_be_acknowledged():
    with _listening("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        accepted, _ = listener.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
