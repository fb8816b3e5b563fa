"""A lab's processes with shared settings, and its users."""

import copy
import subprocess
from contextlib import ExitStack, closing

import httpx
from tilewalk_jobs.database import Database
from tilewalk_jobs.settings import Settings
from tilewalk_jobs.users import Accounts

from tests.service.harness import TILEWALK, Program, Server, environment, eventually


class Lab(ExitStack):
    """Whatever it starts ends with its `with` block."""

    def __init__(self, data_dir, **settings):
        super().__init__()
        self.data_dir, self._given = data_dir, {"threads": 1} | settings
        self.settings = Settings(data_dir=data_dir, **self._given)

    def database(self):
        return self.enter_context(closing(Database(self.settings)))

    def accounts(self):
        return Accounts(self.settings, self.database())

    def server(self, *arguments, **changes):
        data_dir = changes.pop("data_dir", self.data_dir)
        return self.enter_context(Server(data_dir, *arguments, **self._given | changes))

    def worker(self, device="cpu", **changes):
        settings = {"data_dir": self.data_dir} | self._given | changes
        return self.enter_context(Program("worker", "--device", device, **settings))

    def command(self, *arguments, **changes):
        settings = environment(**{"data_dir": self.data_dir} | self._given | changes)
        command = [*TILEWALK, *map(str, arguments)]
        return subprocess.run(command, env=settings, capture_output=True, text=True, timeout=120)

    def signed_in(self, server, token):
        """The same server, as seen by the holder of a token."""
        user = copy.copy(server)
        user.token, headers = token, {"Authorization": f"Bearer {token}"}
        client = httpx.Client(base_url=server.url, headers=headers, timeout=120, trust_env=False)
        user.http = self.enter_context(client)
        return user

    def user(self, server, name, admin=False, **quotas):
        accounts = self.accounts()
        token = accounts.add(name, admin)
        accounts.set_quotas(name, quotas, reset=False)
        return self.signed_in(server, token)


def devices(server):
    return server.get("/v1/devices").json()["devices"]


def await_states(server, *states):
    eventually(lambda: sorted(device["state"] for device in devices(server)) == sorted(states))
