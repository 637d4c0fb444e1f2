import json
import os
import urllib.error
import urllib.request
import uuid

import pulsar
import pytest


class Admin:
    """Plain HTTP, as scripts use the admin API. Paths that start with a slash are outside /admin/v2."""

    def send(self, method, path, body=None):
        url = os.environ["PULSAR_ADMIN_URL"] + (path if path.startswith("/") else f"/admin/v2/{path}")
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
        try:
            return urllib.request.urlopen(request, timeout=30)
        except urllib.error.HTTPError as refusal:
            return refusal

    def status(self, method, path, body=None):
        return self.send(method, path, body).status

    def get(self, path):
        reply = self.send("GET", path)
        assert reply.status == 200, reply.read()
        return json.load(reply)

    def write(self, method, path, body=None):
        reply = self.send(method, path, body)
        assert reply.status == 204, reply.read()


@pytest.fixture
def admin():
    return Admin()


@pytest.fixture
def namespace(admin):
    name = f"public/python-{uuid.uuid4().hex[:8]}"
    admin.write("PUT", f"namespaces/{name}")
    return name


@pytest.fixture
def topic(namespace):
    return f"{namespace}/t"


@pytest.fixture
def client():
    logger = pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
    client = pulsar.Client(os.environ["PULSAR_URL"], logger=logger)
    yield client
    client.close()
