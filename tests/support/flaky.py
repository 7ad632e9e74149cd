"""The real application in process, behind a network that fails on demand."""

from itertools import count

from evalbook import Client, Unreachable
from evalbook.client.transport import Transport
from evalbook.services.admin import access
from evalbook.services.caller import Caller

_serial = count()


class Network:
    def __init__(self, app):
        self.app, self.caller = app, Caller(app.extensions["database"])
        self.url = f"http://server-{next(_serial)}.invalid"  # Never dialled.
        self.down = False
        self.faults = []  # For the next requests: "ok", "dropped" or "reply lost".
        self.poisoned = None  # A request whose body holds these bytes gets a 500.
        self.requests = []

    def token(self, project=None, role="write"):
        return access.create_token(self.caller, f"token-{next(_serial)}", role, project)

    def client(self, spool, token=None, project=None):
        client = Client(self.url, project=project, spool=spool)
        client.transport = _Flaky(self, token and token.secret)
        return client


class _Flaky(Transport):
    def __init__(self, network, token):
        super().__init__(network.url, token)
        self._network = network

    def _exchange(self, request, patience):
        network, body = self._network, b"".join(request.body)
        network.requests.append(request)
        fault = network.faults.pop(0) if network.faults else "ok"
        if network.down or fault == "dropped":
            raise Unreachable("The network is down.")
        if network.poisoned and network.poisoned in body:
            return 500, {}, iter([b'{"code": "internal_error", "detail": "evalbook failed."}'])
        response = network.app.test_client(use_cookies=False).open(
            request.target, method=request.method, data=body, headers=self._headers | request.headers
        )
        if fault == "reply lost":
            raise Unreachable("The reply was lost.")
        return response.status_code, response.headers, iter([response.data])
