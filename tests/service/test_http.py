"""The real service on loopback, and `reticent.connect`."""

import json
import logging
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from ipaddress import ip_address

import httpx
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from service_kit import SQL, add, client, serving, write

import reticent as rt
from reticent._server import limits
from reticent._server.bodies import Question
from reticent._tables.plan.options import Options, declared

pytestmark = pytest.mark.xdist_group("service")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    policy = write(tmp_path_factory.mktemp("served"))
    with serving(policy) as (url, _):
        yield policy, url


@pytest.fixture
def token(served, request):
    """Of an analyst who is added while it runs."""
    return add(served[0], f"a{abs(hash(request.node.name))}", 3)


def test_a_remote_table_behaves_like_a_local_one(served, token):
    policy, url = served
    remote, local = rt.connect(f"{url}/", token=f"{token}\n"), rt.open(policy)
    assert remote.plan(SQL, epsilon=Fraction(1, 3)) == local.plan(SQL, epsilon=Fraction(1, 3))
    assert remote.plan(SQL, margin={"n": 30})["needs"] == local.plan(SQL, margin={"n": 30})["needs"]
    batch = {"a": {"sql": SQL, "title": "By region"}, "b": "SELECT COUNT(*) FROM visits"}
    release = remote.query(batch, epsilon=np.float64(1), max_rows=np.int64(2), id="../a b?#%2F//")
    stored = local.show(local.history()[-1]["id"])
    for again in release, remote.show(release.id):
        assert again.parts["a"].to_arrow().equals(stored.parts["a"].to_arrow(), check_metadata=True)
        assert again.receipt == stored.receipt
    assert "By region" in release.to_html()
    assert (remote.budget(), len(remote.history())) == (local.budget(), 1)
    assert remote.query(SQL, epsilon=1, mock=True).to_pandas()["n"].sum() > 5000
    assert remote.allowance()["remaining"]["epsilon"] == 2
    assert token not in repr(remote)
    for error, call in [
        (rt.BudgetExceeded, lambda table: table.query(SQL, epsilon=1e9)),
        (rt.QueryError, lambda table: table.query("SELECT * FROM visits", epsilon=1)),
        (rt.QueryError, lambda table: table.query(SQL, epsilom=1)),
        (rt.QueryError, lambda table: table.query(SQL)),
    ]:
        messages = []
        for table in remote, local:
            with pytest.raises(error) as raised:
                call(table)
            messages.append(str(raised.value))
        assert messages[0] == messages[1]


def test_a_token_is_needed_and_can_be_withdrawn(cli, served):
    policy, url = served
    token = add(policy, "leaver")
    with client(url, token) as http:
        assert http.get("/v1/budget").json()["analyst"] == "leaver"
        cli("analysts", "remove", policy, "leaver")
        for header in f"Bearer {token}", f"Bearer {token[:-1]}", "Basic abc", "":
            http.headers["Authorization"] = header
            found = [http.get(f"/v1/{path}") for path in ("schema", "budget", "releases/x")]
            found.append(http.post("/v1/query", json={"sql": SQL, "epsilon": 1}))
            assert {each.status_code for each in found} == {401}
        assert {http.get(path).status_code for path in ("/", "/health", "/openapi.json")} == {200}
    with pytest.raises(rt.ServiceError, match="token"):
        rt.connect(url, token=token)


def test_bad_requests_are_refused_in_json_and_cost_nothing(served, token, caplog):
    policy, url = served
    good, before = {"sql": SQL, "epsilon": 1}, rt.open(policy).history()
    extras = [{name: "x"} for name in ("engine", "output", "file", "data", "analyst", "exact")]
    extras += [{"epsilon": e} for e in (-1, "nan", "inf", "1e999999999", [1], True, 1e308, 1e-320)]
    extras += [{"sql": sql} for sql in ("", 3, {}, {"a": None}, "\ud800", "SELECT 1; SELECT 2")]
    extras += [{"sql": f"SELECT COUNT(*) FROM read_csv('{policy}')"}, {"id": "x" * 129}]
    bodies = [json.dumps(good | extra) for extra in extras]
    bodies += ["", "{", "[]", "null", b"\xff", '{"sql":{"a":' + "[" * 20_000 + "]" * 20_000 + "}}"]
    with client(url, token) as http, caplog.at_level(logging.WARNING):
        for body in bodies:
            response = http.post("/v1/query", content=body)
            assert response.status_code in {400, 403}, body[:200]
            assert response.json()["error"]
        too_long = json.dumps(good | {"sql": SQL + " " * limits.MOST_BODY_BYTES}).encode()
        for content in too_long, iter([too_long]):
            assert http.post("/v1/query", content=content).status_code == 413
        assert http.post("/v1/query", json=good | {"epsilon": 4}).status_code == 403
        assert http.post("/v1/plan", json=good | {"epsilon": 4}).status_code == 403
        for path in "/v1/releases/x", "/v1/balance", "/visits.csv", "/..%2Fvisits.csv":
            assert http.get(path).status_code == 404
    assert (rt.open(policy).history(), caplog.text) == (before, "")


def test_the_description_lists_every_option_but_the_engine(served):
    with client(served[1], "none") as http:
        described = http.get("/openapi.json").json()
    paths = "schema", "budget", "releases", "releases/{id}", "plan", "query"
    assert described["paths"].keys() == {"/health", *(f"/v1/{path}" for path in paths)}
    options = declared(Options).keys() - {"engine"} | {"sql"}
    assert set(Question.__struct_fields__) == options
    assert described["components"]["schemas"]["Query"]["properties"].keys() == options | {"mock"}


def test_fifty_racing_clients_get_what_the_allowance_covers_and_starve_nobody(served, token):
    policy, url = served
    other, finished = add(policy, "patient"), []

    def ask(token, id):
        with client(url, token) as http:
            status = http.post("/v1/query", json={"sql": SQL, "epsilon": 1, "id": id}).status_code
        finished.append(id)
        return status

    with ThreadPoolExecutor(51) as pool:
        racing = pool.map(ask, [token] * 50, map(str, range(50)))
        assert pool.submit(ask, other, "other").result() == 200
        assert Counter(racing) == {200: 3, 403: 47}
    assert finished.index("other") < 10


def test_a_retry_after_a_lost_connection_is_free(served, token):
    body = {"sql": SQL, "epsilon": 1}
    with client(served[1], token) as http:
        http.get("/v1/budget")
        with pytest.raises(httpx.ReadTimeout):
            http.post("/v1/query", json=body, timeout=0.5)
        answer, (entry,) = http.post("/v1/query", json=body).json(), http.get("/v1/releases").json()
        assert entry["id"] == answer["id"]
        lines = http.get(f"/v1/releases/{answer['id']}?format=csv").text.splitlines()
    assert lines[1].startswith(f"north,{answer['rows'][0]['n']},")


def test_too_high_a_rate_is_refused(served, token, monkeypatch):
    with client(served[1], token) as http:
        http.get("/v1/budget")
        monkeypatch.setattr(limits, "REQUESTS_A_SECOND", 0.01)
        monkeypatch.setattr(limits, "BURST", 2.5)
        found = [http.get("/v1/budget") for _ in range(3)]
    assert [each.status_code for each in found] == [200, 200, 429]
    assert found[-1].headers["Retry-After"]


def test_an_open_address_needs_tls_and_a_taken_port_is_named(cli, tmp_path):
    policy = write(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, words in [
            (["--host", "0.0.0.0"], "--behind-proxy"),  # refused before anything is bound
            (["--port", taken.getsockname()[1]], "another --host or --port"),
            (["--tls-cert", policy], "PEM"),
            (["--tls-key", policy], "--tls-cert"),
            (["--most-rows", "100", "--port", "0"], "larger --most-rows"),
        ]:
            status, _, message = cli("serve", policy, *flags)
            assert (status, words in message) == (2, True), message


@pytest.mark.parametrize("url", ["http://example.invalid", "127.0.0.1:8730", "http://[", "ftp://x"])
def test_the_client_sends_no_token_in_the_clear(url, monkeypatch):
    monkeypatch.setattr(httpx, "request", None)
    with pytest.raises(rt.QueryError, match="http"):
        rt.connect(url, token="rt_x")


def test_tls(tmp_path, monkeypatch):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=loopback")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, secret = tmp_path / "certificate.pem", tmp_path / "key.pem"
    pem.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    secret.write_bytes(key.private_bytes(serialization.Encoding.PEM, *form))
    token = add(policy := write(tmp_path), "ann", 2)
    monkeypatch.setattr("reticent._remote._PAUSES", ())
    monkeypatch.setenv("no_proxy", "*")
    with serving(policy, certificate=pem, key=secret) as (url, _):
        assert rt.connect(url, token=token, certificate=pem).allowance()["limit"]["epsilon"] == 2
        with pytest.raises(rt.ServiceError, match="CERTIFICATE_VERIFY_FAILED"):
            rt.connect(url, token=token)
