"""Mail, through a real server that demands TLS and a login."""

import email
import email.policy
import re
import socket
import subprocess

import pytest
import requests
from harness import EVENTS, eventually, service
from test_alerts import outcome, tick

PASSWORD = "s3cret-for-mail"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Mailpit:
    def __init__(self, runlog, *options):
        self.smtp, self.api, folder = free_port(), free_port(), runlog.folder
        key, certificate = folder / "key.pem", folder / "certificate.pem"
        request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout {key} -out {certificate}"
        extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
        subprocess.run(request.split() + extensions, check=True, capture_output=True)
        (folder / "logins").write_text(f"alerts@example.com:{PASSWORD}\n")
        command = [service("MAILPIT"), "--smtp", f"127.0.0.1:{self.smtp}", "--listen", f"127.0.0.1:{self.api}", "--database", folder / "mail.db"]
        command += ["--disable-version-check", "--smtp-disable-rdns", *options]
        if options:
            command += ["--smtp-tls-cert", certificate, "--smtp-tls-key", key, "--smtp-auth-file", folder / "logins"]
        runlog.processes.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        runlog.env |= {"SSL_CERT_FILE": str(certificate), "SMTP_PASSWORD": PASSWORD}
        eventually(lambda: socket.socket().connect_ex(("127.0.0.1", self.api)) == 0 == socket.socket().connect_ex(("127.0.0.1", self.smtp)))

    def sink(self, scheme="smtp", more="user = 'alerts@example.com'\nsecret_env = 'SMTP_PASSWORD'", query=""):
        addresses = "from = 'runlog <alerts@example.com>'\nto = ['data@example.com', 'on-call@example.com']"
        return f"[[sink]]\nname = 'mail'\nkind = 'email'\nurl = '{scheme}://127.0.0.1:{self.smtp}{query}'\n{addresses}\n{more}\n"

    def mails(self):
        """Oldest first."""
        get = lambda path: requests.get(f"http://127.0.0.1:{self.api}/api/v1/{path}", timeout=60)  # noqa: E731
        listed = reversed(get("messages").json()["messages"])
        return [email.message_from_bytes(get(f"message/{mail['ID']}/raw").content, policy=email.policy.default) for mail in listed]


def part(mail, kind):
    return mail.get_body([kind]).get_content()


@pytest.mark.parametrize(("scheme", "option"), [("smtp", "--smtp-require-starttls"), ("smtps", "--smtp-require-tls")])
def test_each_incident_is_one_thread(runlog, scheme, option):
    server = Mailpit(runlog, option)
    runlog.configure("dashboard_url = 'https://runlog.example.com'\n" + server.sink(scheme))
    tick(runlog, [outcome("orders", "no route", attributes={"owner": "ingest", "writes": ["raw.orders"]})])
    [incident] = runlog.sql("SELECT incident_id FROM incidents")
    tick(runlog, [outcome("users", "disk full")])
    runlog("ack", incident["incident_id"], "--author", "on-call", "--note", "the vendor is down")
    tick(runlog, [outcome("orders")])

    opened, other, taken, resolved = server.mails()
    assert [mail["Subject"] for mail in (opened, taken, resolved)] == ["[runlog] cron/orders is failing"] + ["Re: [runlog] cron/orders is failing"] * 2
    assert [mail["In-Reply-To"] for mail in (opened, other, taken, resolved)] == [None, None, opened["Message-ID"], opened["Message-ID"]]
    assert len({mail["Message-ID"] for mail in server.mails()}) == 4 and resolved["References"] == opened["Message-ID"]
    assert opened["To"] == "data@example.com, on-call@example.com" and opened["Auto-Submitted"] == "auto-generated"
    for kind in ("plain", "html"):
        link = f"https://runlog.example.com/#/incident?id={incident['incident_id']}"
        assert all(text in part(opened, kind) for text in ["no route", "production", "ingest", "raw.orders", link])
        assert "the vendor is down" in part(taken, kind) and "Resolved after" in part(resolved, kind)


def test_users_text_stays_text_in_the_headers_and_the_page(runlog, page):
    server = Mailpit(runlog)
    runlog.configure(server.sink(more="", query="?tls=none"))
    name, error = "é\r\nBcc: thief@example.com\r\n\r\n=?utf-8?q?x?= " + "a" * 2000, "<img src=x onerror=alert(1)> <a href='//example.com'>failed</a>"
    tick(runlog, [outcome(name, error)])
    [mail] = server.mails()
    assert mail["Bcc"] is None and not mail.defects
    assert mail["Subject"].replace("\u2060", "").startswith(r"[runlog] cron/é\r\nBcc: thief@example.com\r\n\r\n=?utf-8?q?x?= aaa")
    page.set_content(part(mail, "html"))
    assert page.locator("img, a").count() == 0 and error in page.inner_text("body")


def test_a_wrong_login_or_certificate_loses_nothing_and_shows_no_secret(runlog):
    server = Mailpit(runlog, "--smtp-require-starttls")
    runlog.configure(server.sink())
    runlog("append", input=outcome("orders", "no route"))
    runlog("monitor")
    right = dict(runlog.env)
    for wrong, reason in [({"SMTP_PASSWORD": f"{PASSWORD}-typo"}, "535"), ({"SSL_CERT_FILE": "/dev/null"}, "certificate")]:
        runlog.env = right | wrong
        done = runlog("deliver", check=False)
        assert done.returncode == 1 and reason in done.stderr and PASSWORD not in done.stderr
    runlog.env = right
    runlog("deliver")
    assert [mail["Subject"] for mail in server.mails()] == ["[runlog] cron/orders is failing"]
    assert PASSWORD not in str(runlog.sql(f"SELECT * FROM {EVENTS}"))


def test_no_login_is_sent_to_a_server_without_tls(runlog):
    server = Mailpit(runlog)
    for query, reason in [("", "STARTTLS"), ("?tls=none", "not sent without TLS")]:
        runlog.configure(server.sink(query=query))
        done = runlog("deliver", "--test", check=False)
        assert done.returncode == 1 and reason in done.stderr
    assert server.mails() == []


def test_the_digest_is_the_report_and_reads_without_a_server(runlog, page):
    server = Mailpit(runlog)
    runlog.configure(server.sink(more="send = 'digest'\ndigest = '0 * * * *'", query="?tls=none"))
    runlog("demo")
    runlog("deliver")
    runlog("deliver", "--test")
    digest, *_, sample = server.mails()
    assert sample["Subject"] == "[runlog] A test of the sink mail"
    assert re.fullmatch(r"\[runlog\] Pipelines, .* to .*", digest["Subject"])
    requested = []
    page.on("request", requested.append)
    page.set_content(part(digest, "html"))
    for text in (page.inner_text("body"), part(digest, "plain")):
        assert "What broke" in text and "Stripe returned 503" in text
    assert requested == []
