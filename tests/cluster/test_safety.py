"""What a cluster refuses, and what it keeps secret."""

import subprocess

import pytest

from qitos import AgentModule, Decision, QitosError, job, runtime
from qitos.models import OpenAICompatibleModel
from support.fanning import APP, echo, fan
from support.processes import RedisServer, free_port


@job
def not_in_any_app():
    return runtime().ask("job", "hello")


class Stranger(AgentModule):
    def decide(self, state, observation):
        runtime().ask("first", "hello")
        return Decision.act([not_in_any_app()])


def test_a_worker_without_the_runs_code_is_named_before_any_call(staffed_url, scripted_endpoint):
    endpoint = scripted_endpoint({"*": echo})
    agent = Stranger(llm=OpenAICompatibleModel(model="m", base_url=endpoint.url))
    with pytest.raises(QitosError, match=r"Worker \S+ does not have .* --app test_safety"):
        agent.run("task", cluster=staffed_url)
    assert not endpoint.log


def test_tls_and_a_password_work_and_no_secret_is_kept(tmp_path, start, qitos, scripted_endpoint):
    key, password = "sk-very-secret-key", "very-secret-password"
    certificate, private, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    subprocess.run(
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem "
        "-addext subjectAltName=IP:127.0.0.1",
        shell=True,
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    tls = ("--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", private)
    options = (*tls, "--tls-auth-clients", "no", "--requirepass", password, "--appendonly", "yes")
    url = f"rediss://:{password}@127.0.0.1:{port}/0?ssl_ca_certs={certificate}"
    paired, other = scripted_endpoint({"*": echo}), scripted_endpoint({"*": echo})
    env = {"OPENAI_API_KEY": key, "OPENAI_BASE_URL": paired.url, "QITOS_REDIS_URL": url}
    with RedisServer(tmp_path, *options):
        worker = start("worker", *APP, env=env)
        run = qitos(*fan(paired, "a", "--run-id", "r"), env=env)
        elsewhere = qitos(*fan(other, "b"), env={"QITOS_REDIS_URL": url})
        export = qitos("export", "r", env=env)
        refused = qitos("runs", "--redis", url.replace(password, f"not-{password}"))
    assert (run.json["answer"], elsewhere.json["answer"]) == ("<<a 0>>", "<<b 0>>")
    assert {one.headers.get("Authorization") for one in paired.log} == {f"Bearer {key}"}
    assert not any(key in str(one.headers) for one in other.log)
    assert (refused.code, "password" in refused.stderr) == (2, True)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    printed = "".join(one.stdout + one.stderr for one in (worker, run, export, refused))
    assert b"<a 0>" in stored
    assert b"very-secret" not in stored
    assert "very-secret" not in printed
