"""Work done by another account, or among mounts of its own, in a child process. Both need root."""

import ctypes
import multiprocessing
import os
import subprocess
from contextlib import contextmanager

from tests.support.needs import need, program

OTHER, THIRD, READERS = 60_001, 60_002, 60_003
"""Two accounts and a group. They need no names."""

_CLONE_NEWNS = 0x20000


def need_root():
    need(os.geteuid() == 0, "only root can act as another account")


@contextmanager
def child(work):
    """Forked, as the account may be unable to read Python's own files. `work` is given its end of a pipe."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=work, args=(theirs,))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()


def _outcome_of(work):
    def report(pipe):
        try:
            pipe.send((work(), None))
        except Exception as error:
            pipe.send((None, error))

    with child(report) as pipe:
        assert pipe.poll(60), "the child did not finish"
        result, error = pipe.recv()
    if error:
        raise error
    return result


def become(uid, groups=()):
    os.setgroups(groups)
    os.setgid(uid)
    os.setuid(uid)


def as_account(uid, work, groups=()):
    need_root()
    return _outcome_of(lambda: become(uid, groups) or work())


def with_own_mounts(work):
    """Whatever `work` mounts is seen by nobody else, and ends with it."""

    mount = program("mount")

    def unshare():
        if ctypes.CDLL(None).unshare(_CLONE_NEWNS):
            return False
        subprocess.run([mount, "--make-rprivate", "/"], check=True)
        return True

    need(_outcome_of(unshare), "this account may not make a mount namespace")
    return _outcome_of(lambda: unshare() and work())
