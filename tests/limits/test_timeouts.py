"""Peers that outlast the timeouts of docs/limits.md, which run on a fake clock or are shortened."""

import asyncio
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import tickerplant.process
from logrecovery.backfill import workers
from logrecovery.parameters import RecoveryParameters
from logrecovery.replay.streamer_client import RemoteLog, RemoteLogs
from logrecovery.service import mail, reload_and_trim
from logrecovery.service.watcher import Watcher
from retick.supervisor import status, supervise
from retick.supervisor.control import RunFolder
from retick.supervisor.system import read_system
from tests.support.clock import FakeClock
from tests.support.commands import free_port, wait_until
from tests.support.ipc import is_hung_up, raw_socket, toy_service
from tests.support.mail import write_certificate
from tests.support.tickerplant import TroubledDisk, reaches, sizes_of, take_until, tickerplant_thread, trades
from tests.support.warehouse import duckdb_warehouse
from tickcore.client import retick_stream
from tickcore.client.publisher import Publisher
from tickcore.client.subscriber import Subscriber
from tickcore.errors import PeerError, RetickError
from tickcore.ipc.address import Address
from tickcore.ipc.auth.login import ANONYMOUS
from tickcore.ipc.auth.users import Right
from tickcore.ipc.client import Client
from tickcore.ipc.frames import MessageKind, call_of, frame
from tickcore.ipc.server import listener
from tickcore.protocol.coverage import HDB
from tickcore.protocol.events import Disconnected, Request
from tickcore.q.values import long
from tickcore.service import metrics, registry
from tickerplant.pubsub import fanout
from tickesp.iqloader.targets import duck
from tickquery.budget import Budget, Limits
from tickquery.gateway import peers
from tickquery.gateway import process as gateways
from tickquery.gateway.leases import Leases
from tickquery.gateway.parameters import GatewayParameters

pytestmark = pytest.mark.usefixtures("memory_cap")

BRIEF_S = 0.05
NO_ANSWER = f"did not answer within {BRIEF_S} s"


@pytest.fixture
def silent():
    """An address that takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield Address(*listener.getsockname())


@pytest.fixture
def absent():
    return Address("127.0.0.1", free_port())


def shorten(monkeypatch, module, name, documented_s):
    """For a wait that the kernel or the event loop times, where no fake clock reaches."""
    assert getattr(module, name) == documented_s
    monkeypatch.setattr(module, name, BRIEF_S)


def recovery_parameters(folder, **values):
    return RecoveryParameters.build(**{"hdb_directory": folder / "hdb", "log_directory": folder} | values)


def stalling():
    service = toy_service()
    service.calls.add("stall", Right.NONE, lambda _: asyncio.get_running_loop().create_future())
    return service


def streamer_system(folder, address):
    (folder / "users").write_text("reader:hunter2\n")
    (folder / "ls.q").write_text(
        f"template:`DS_LS\nport:{address.port}\nlogDirectory:`:logs\nusersFile:`:users\n"
    )
    return read_system(folder)


def test_a_peer_that_never_logs_in_is_hung_up_on(monkeypatch):
    shorten(monkeypatch, listener, "HANDSHAKE_S", 10)
    with toy_service().in_background() as service, raw_socket(service.server.port, None) as link:
        assert is_hung_up(link)


def test_a_client_gives_up_on_a_call_that_is_never_answered():
    with stalling().in_background() as service, Client(service.address) as client:
        assert client.timeout_s == 30
        client.timeout_s = BRIEF_S
        with pytest.raises(PeerError, match=f"{service.address} {NO_ANSWER}"):
            client.call("stall")


def test_a_silent_registry_is_given_up_on(silent, monkeypatch):
    shorten(monkeypatch, registry, "_ASK_TIMEOUT_S", 5)
    with pytest.raises(PeerError, match=NO_ANSWER):
        registry.Directory(silent).entries()


def test_a_stopping_server_gives_up_on_a_client_that_does_not_read(monkeypatch):
    shorten(monkeypatch, listener, "_FAREWELL_S", 2)
    with ExitStack() as links:
        with toy_service().in_background() as service:
            link = links.enter_context(raw_socket(service.server.port))
            link.sendall(frame(MessageKind.SYNC, call_of("big", long(64 << 20))))
            assert link.recv(1, socket.MSG_PEEK)
        assert sum(map(len, iter(lambda: link.recv(1 << 20), b""))) < 64 << 20


def test_a_stopping_tickerplant_gives_up_on_a_disk_that_stays_full(tmp_path):
    assert tickerplant.process._FINISH_S == 10
    disk = TroubledDisk()
    with (
        pytest.raises(RetickError, match="1 batches of async updates not logged"),
        tickerplant_thread(tmp_path, fs=disk) as tp,
        Client(tp.address) as client,
    ):
        disk.is_full = True
        Publisher(client).publish("trade", trades([1]), wait=False)
        wait_until(lambda: tp.status()["problems"] and tp.status()["log_error"])


def test_a_gateway_serves_again_once_a_reload_has_taken_5_seconds(tmp_path, absent, monkeypatch):
    clock, database, counts = FakeClock(), toy_service(), []
    leases = Leases(clock)
    monkeypatch.setattr(gateways, "Leases", lambda _: leases)

    def reload(_):
        for wait_s in 4.75, 0.25:
            clock.sleep(wait_s)
            counts.append(len(leases.holders()))

    database.calls.add("reload", Right.NONE, reload)
    gateway = gateways.Gateway(GatewayParameters.build(port=0, hdb_process_list=absent)).service
    with gateway.in_background(), database.in_background():
        targets = {"hdb_process_list": database.address, "gw_process_list": gateway.address}
        done = reload_and_trim.Notifier(
            recovery_parameters(tmp_path, reload_command="reload[]", **targets)
        ).reload_and_trim()
    assert (done.failures, counts) == ([], [1, 0])


def test_a_peer_that_never_begins_tls_is_hung_up_on(tmp_path, monkeypatch):
    shorten(monkeypatch, listener, "HANDSHAKE_S", 10)
    write_certificate(pem := tmp_path / "cert.pem")
    service = toy_service(tls_cert_file=pem, tls_key_file=pem)
    with service.in_background(), raw_socket(service.server.port, None) as link:
        link.settimeout(30)  # Left to itself, asyncio hangs up after 60 s.
        assert is_hung_up(link)


def test_a_metrics_request_that_never_comes_is_hung_up_on(monkeypatch):
    shorten(monkeypatch, metrics, "HANDSHAKE_S", 10)
    port = free_port()
    with toy_service(metrics_port=port).in_background(), raw_socket(port, None) as link:
        assert is_hung_up(link)


def test_both_ends_have_the_kernel_probe_an_idle_peer_for_a_minute():
    with toy_service().in_background() as service, Client(service.address) as client:
        [connection] = service.server.connections.values()
        for link in client._socket, connection._transport.get_extra_info("socket"):
            idle_s, gap_s, count = (
                link.getsockopt(socket.IPPROTO_TCP, option)
                for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
            )
            assert link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert idle_s + gap_s * count == 60


def test_a_subscriber_connects_again_to_a_silent_tickerplant(tmp_path, monkeypatch):
    assert fanout.HEARTBEAT_S == 1
    monkeypatch.setattr(fanout, "HEARTBEAT_S", 3600)
    with tickerplant_thread(tmp_path) as tp, Subscriber([tp.address], Request()) as subscriber:
        events = iter(subscriber)
        with monkeypatch.context() as patch:
            shorten(patch, retick_stream, "SILENCE_S", 30)
            assert "has been silent" in take_until(events, Disconnected)[-1].reason
        tp.publish(trades([1]))
        assert sizes_of(take_until(events, reaches(1))) == [1]


@pytest.mark.parametrize(
    ("ask", "patience_s"),
    [(RemoteLogs.sources, 2), (lambda logs: RemoteLog(logs, "log", "log").size_bytes(), 60)],
    ids=["at the start", "in mid-run"],
)
def test_a_lost_log_streamer_is_tried_for_a_while(tmp_path, absent, ask, patience_s):
    clock = FakeClock()
    with pytest.raises(PeerError, match="gave up on the log streamer"):
        ask(RemoteLogs(recovery_parameters(tmp_path, ls_process=absent, log_directory=None), clock))
    assert patience_s <= clock.elapsed_s <= patience_s + 2


def test_a_hand_over_tries_a_silent_target_three_times(tmp_path, silent, monkeypatch):
    tried = []
    shorten(monkeypatch, reload_and_trim, "CONNECT_TIMEOUT_S", 5)
    monkeypatch.setattr(reload_and_trim, "Client", lambda to, *more: tried.append(to) or Client(to, *more))
    notifier = reload_and_trim.Notifier(recovery_parameters(tmp_path, hdb_process_list=silent), FakeClock())
    [failure] = notifier.reload_and_trim().failures
    assert NO_ANSWER in failure
    assert tried == [silent] * 3


def test_a_reload_that_never_ends_fails_the_hand_over(tmp_path, monkeypatch):
    shorten(monkeypatch, reload_and_trim, "CALL_TIMEOUT_S", 120)
    monkeypatch.setattr(reload_and_trim, "CONNECT_TIMEOUT_S", 60)
    with stalling().in_background() as service:
        parameters = recovery_parameters(tmp_path, hdb_process_list=service.address, reload_command="stall[]")
        [failure] = reload_and_trim.Notifier(parameters).reload_and_trim().failures
    assert NO_ANSWER in failure


def test_a_failed_hand_over_is_retried_ever_later_up_to_every_10_seconds(tmp_path, absent):
    clock, waits_s = FakeClock(), []
    watcher = Watcher(recovery_parameters(tmp_path, hdb_process_list=absent, schedule="0 1 * * *"), clock)
    for _ in range(12):
        waits_s.append(watcher.tick())
        clock.sleep(waits_s[-1])
    assert waits_s == [*range(1, 11), 10, 10]


def test_a_failure_that_recurs_is_told_of_once_an_hour(tmp_path, caplog):
    (tmp_path / "sym2023.12.29").write_bytes(b"not a log at all")
    clock, counts = FakeClock(), []
    watcher = Watcher(recovery_parameters(tmp_path, schedule="* * * * *"), clock)
    for wait_s in 0, 3599, 1:
        clock.sleep(wait_s)
        watcher.poll()
        counts.append(sum(record.name == "logrecovery.service.watcher" for record in caplog.records))
    assert counts == [1, 1, 2]


def test_a_silent_mail_server_is_given_up_on(tmp_path, silent, monkeypatch):
    shorten(monkeypatch, mail, "TIMEOUT_S", 30)
    parameters = recovery_parameters(tmp_path, smtp_host=silent.host, smtp_port=silent.port)
    with pytest.raises(PeerError, match="timed out"):
        mail.send_mail(parameters, ["oncall@example.com"], "subject", "body")


def test_a_silent_scheduler_is_given_up_on(silent, monkeypatch):
    shorten(monkeypatch, workers, "CLUSTER_WAIT_S", 30)
    with pytest.raises(PeerError, match="cannot reach a Dask scheduler"):
        workers.ClusterWorkers(f"tcp://{silent.host}:{silent.port}")


def test_a_scheduler_that_gets_no_worker_is_given_up_on(monkeypatch):
    import distributed

    def wait_briefly(client, count, timeout):
        assert timeout == 30
        wait(client, count, BRIEF_S)

    wait = distributed.Client.wait_for_workers
    monkeypatch.setattr(distributed.Client, "wait_for_workers", wait_briefly)
    local = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=local) as cluster,
        pytest.raises(PeerError, match="has no workers"),
    ):
        workers.ClusterWorkers(cluster.scheduler_address)


@pytest.mark.parametrize(("own_s", "query_s"), [(BRIEF_S, 60), (10, 2 * BRIEF_S)])
def test_a_gateway_counts_a_silent_database_as_down(silent, monkeypatch, own_s, query_s):
    assert peers._COVERAGE_TIMEOUT_S == 10
    monkeypatch.setattr(peers, "_COVERAGE_TIMEOUT_S", own_s)
    peer = peers.Peer(HDB, silent, ANONYMOUS)
    with pytest.raises(PeerError):
        peer.open(Budget(Limits(query_s), FakeClock()))
    assert NO_ANSWER in peer.fault


def test_the_loader_gives_up_on_a_duckdb_file_that_stays_held(tmp_path, monkeypatch):
    monkeypatch.setattr(duck, "SYSTEM_CLOCK", clock := FakeClock())
    hold = "import duckdb, sys; held = duckdb.connect('archive.duckdb'); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", hold], cwd=tmp_path, **pipes) as holder,
        tickerplant_thread(tmp_path / "tp") as tp,
    ):
        assert holder.stdout.readline()
        with pytest.raises(RetickError, match="lock"):
            duckdb_warehouse(tmp_path).archive(tp, "trade")
    assert round(clock.elapsed_s) == 60


def test_a_process_that_hangs_is_shown_as_silent(tmp_path, silent, monkeypatch):
    monkeypatch.setattr(RunFolder, "read_state", lambda _: {"processes": {"ls": {"state": "running"}}})
    [process] = status.survey(streamer_system(tmp_path, silent), RunFolder(tmp_path))
    assert process.state == "silent"
    assert "did not answer within 2 s" in process.problems[0]


def test_a_detached_start_that_takes_over_120_seconds_is_undone(tmp_path, absent, monkeypatch):
    streamer_system(tmp_path, absent)
    clock = FakeClock()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stuck:
        monkeypatch.setattr(supervise, "spawn", lambda *_, **__: stuck)
        with pytest.raises(RetickError, match="ls does not answer"):
            supervise.start_in_background(tmp_path, outlives_us=True, clock=clock)
        assert (round(clock.elapsed_s), stuck.returncode) == (120, -signal.SIGTERM)


def test_a_process_that_does_not_stop_is_killed(monkeypatch):
    shorten(monkeypatch, supervise, "STOP_TIMEOUT_S", 20)
    command = ["sh", "-c", "trap '' TERM; echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as deaf:
        assert deaf.stdout.readline()
        child = SimpleNamespace(member=SimpleNamespace(name="deaf", stage=0), process=deaf)
        supervise._stop_in_order([child], FakeClock())
        assert deaf.returncode == -signal.SIGKILL
