"""With no users file, a server lets in its own account and root, and nobody else."""

import errno
import socket
from http.client import HTTPConnection

import pytest

from tests.support.accounts import OTHER, THIRD, as_account, become, child, need_root
from tests.support.commands import free_port, wait_until
from tests.support.ipc import is_hung_up, raw_socket, toy_service
from tests.support.needs import need
from tickcore.ipc.address import unix_socket_name
from tickcore.ipc.auth import accounts
from tickcore.ipc.auth.login import LoginRefused
from tickcore.ipc.client import Client
from tickcore.ipc.frames import MessageKind, call_of, frame
from tickcore.q.values import long, symbol

UPDATE = frame(MessageKind.ASYNC, call_of(".u.upd", symbol("t"), long(1)))
ROUTES = {
    "IPv4": ("127.0.0.1", socket.AF_INET, "127.0.0.1"),
    "another loopback address": ("127.0.0.2", socket.AF_INET, "127.0.0.2"),
    "IPv6": ("::1", socket.AF_INET6, "::1"),
    "IPv4 from an IPv6 socket": ("127.0.0.1", socket.AF_INET6, "::ffff:127.0.0.1"),
    "Unix": ("127.0.0.1", socket.AF_UNIX, None),
}


@pytest.fixture(params=["_ask_kernel", "_read_table"])
def either_finder(request, monkeypatch):
    monkeypatch.setattr(accounts, "_finder", lambda: getattr(accounts, request.param))


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.usefixtures("either_finder")
@pytest.mark.parametrize("route", ROUTES)
def test_only_the_servers_account_and_root_get_in(route):
    need_root()
    host, family, target = ROUTES[route]
    need(family != socket.AF_INET6 or has_ipv6(), "no IPv6 loopback")

    def serve(pipe):
        service = toy_service(host=host)
        become(OTHER)
        with service.in_background():
            pipe.send(service.server.port)
            pipe.recv()

    def gets_in():
        with socket.socket(family) as link:
            link.connect((target, port) if target else unix_socket_name(port))
            link.sendall(b"root\3\0")
            return not is_hung_up(link)

    with toy_service(host=host).in_background():
        pass  # This loads what the child could not.
    with child(serve) as pipe:
        port = pipe.recv()
        assert [gets_in(), as_account(OTHER, gets_in), as_account(THIRD, gets_in)] == [True, True, False]


def test_both_sides_are_told_why(caplog):
    def refusal():
        with pytest.raises(LoginRefused) as caught:
            Client(service.address)
        return str(caught.value)

    with toy_service().in_background() as service:
        Client(service.address).close()
        assert "only its own account and root" in as_account(OTHER, refusal)
    assert f"belongs to the account {OTHER}" in caplog.text and "set usersFile" in caplog.text


def test_a_users_file_lets_another_account_in(tmp_path):
    def logs_in():
        with raw_socket(service.server.port, b"ann:pw\3\0"):
            return True

    (tmp_path / "users").write_text("ann:pw")
    with toy_service(users_file=tmp_path / "users").in_background() as service:
        with raw_socket(service.server.port, b"ann:pw\3\0"):
            pass
        assert as_account(OTHER, logs_in)


@pytest.mark.usefixtures("either_finder")
def test_a_closed_socket_is_not_taken_for_roots():
    def send_and_leave():
        with socket.create_connection(listener.getsockname()) as link:
            link.sendall(b"\3\0" + UPDATE)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        send_and_leave()
        with listener.accept()[0] as link:
            assert "gone before its account was known" in accounts.objection_to(link)


def test_another_account_cannot_get_rows_in_by_leaving_at_once(caplog):
    def send_and_leave():
        for _ in range(50):
            with raw_socket(service.server.port, None) as link:
                link.sendall(b"\3\0" + UPDATE)

    with toy_service().in_background() as service:
        raw_socket(service.server.port).__enter__().close()
        as_account(OTHER, send_and_leave)
        with raw_socket(service.server.port):
            wait_until(lambda: len(service.server.connections) == 1)
    assert (service.updates, "closed the connection" in caplog.text) == ([], True)


def test_our_own_client_may_send_and_leave_at_once():
    with toy_service().in_background() as service:
        for _ in range(100):
            with raw_socket(service.server.port) as link:
                link.sendall(UPDATE)
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(unix_socket_name(service.server.port))
            link.sendall(b"\3\0" + UPDATE)
            link.shutdown(socket.SHUT_WR)
            wait_until(lambda: len(service.updates) == 101, timeout_s=10)


def test_an_account_that_cannot_be_looked_up_is_refused(monkeypatch, caplog):
    def fail():
        raise OSError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(accounts, "_finder", fail)
    with toy_service().in_background() as service, pytest.raises(LoginRefused):
        Client(service.address)
    assert "cannot be looked up (Permission denied)" in caplog.text


def test_another_account_learns_only_whether_the_process_is_healthy(caplog):
    port = free_port()

    def get(path):
        link = HTTPConnection("127.0.0.1", port, timeout=60)
        link.request("GET", path)
        with link.getresponse() as response:
            return response.status, response.read()

    with toy_service(lambda: {"problems": ["a secret"]}, metrics_port=port).in_background():
        assert (get("/metrics")[0], get("/health")) == (200, (503, b"a secret\n"))
        assert as_account(OTHER, lambda: (get("/metrics")[0], get("/health"))) == (403, (503, b"unhealthy\n"))
    assert f"/metrics: it belongs to the account {OTHER}" in caplog.text
