"""A server whose queries are Python functions, which a client asks for by number."""

from tickcore.ipc.auth.users import Right
from tickcore.ipc.frames import MessageKind, call_of, frame
from tickcore.q.values import long
from tickcore.service.process import Service
from tickquery.server.runner import QueryParameters, QueryRunner


def serving(works, **parameters):
    parameters = QueryParameters.build(port=0, **parameters)
    runner = QueryRunner(parameters)
    service = Service("TOY", parameters, runner.status)
    service.calls.add("run", Right.NONE, lambda link, number: runner.submit(link, works[number.value]))
    return service.in_background()


def request(number):
    return frame(MessageKind.SYNC, call_of("run", long(number)))
