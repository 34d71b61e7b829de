import pytest

from logrecovery.process import recover_once
from logrecovery.service.mail import send_mail
from tests.support.commands import free_port
from tests.support.mail import mail_server
from tests.support.recovery import m, record, trade_row
from tickcore.errors import UsageError

LISTS = {"email_list": ["desk@example.com", "ann@example.com"], "error_email_list": "oncall@example.com"}


def test_a_clean_run_is_mailed_to_the_email_list_over_tls_with_a_login(site, mailbox):
    site.log(m(1), m(2))
    outcome = recover_once(site.parameters(name="nightly", **LISTS, **mailbox.parameters))
    (mail,) = mailbox.mails
    assert mail.recipients == LISTS["email_list"]
    assert mail["Subject"] == "[retick] nightly: 2024.01.02 clean"
    assert mail.get_content().splitlines() == outcome.text().splitlines()


def test_a_run_that_sets_something_aside_is_mailed_to_the_error_list(site, mailbox):
    site.log(m(1), m(2)[:-3])
    assert recover_once(site.parameters(**LISTS, **mailbox.parameters)).exit_code == 3
    assert [mail.recipients for mail in mailbox.mails] == [["oncall@example.com"]]


def test_a_run_that_cannot_start_is_mailed_too(site, mailbox):
    with pytest.raises(UsageError):
        recover_once(site.parameters(log_file_list=site.logs / "absent", **LISTS, **mailbox.parameters))
    (mail,) = mailbox.mails
    assert mail.recipients == ["oncall@example.com"]
    assert "FAILED" in mail["Subject"]
    assert "absent: no such log" in mail.get_content()


@pytest.mark.parametrize("trouble", ["no server", "wrong password", "untrusted", "unknown recipient"])
def test_mail_trouble_is_reported_and_undoes_nothing(site, mailbox, trouble):
    site.log(m(1))
    changes, expected = {
        "no server": ({"smtp_port": free_port()}, "refused"),
        "wrong password": ({"smtp_user": "eve"}, "535"),
        "untrusted": ({"smtp_ca_file": None}, "certificate verify failed"),
        "unknown recipient": ({"email_list": ["desk@example.com", "nobody@example.com"]}, "refused nobody@"),
    }[trouble]
    outcome = recover_once(site.parameters(**LISTS | mailbox.parameters | changes))
    assert (outcome.exit_code, site.sizes()) == (0, [1])
    assert expected in outcome.to_json()["mailError"]
    assert "hunter2" not in outcome.mail_error


def test_a_server_without_starttls_gets_mail_only_if_the_parameters_say_so(site):
    site.log(m(1))
    with mail_server(site.folder, secure=False) as box:
        assert "STARTTLS" in recover_once(site.parameters(**LISTS, **box.parameters)).mail_error
        assert not box.mails
        plain = {"smtp_host": "127.0.0.1", "smtp_port": box.parameters["smtp_port"], "smtp_security": "none"}
        recover_once(site.parameters(**LISTS, **plain))
        assert len(box.mails) == 1


@pytest.mark.parametrize("break_", ["\r\n", "\n", "\u2028", " =?utf-8?q?=0D=0A?=", "\r\n.\r\n\udcff"])
def test_names_cannot_inject_headers(site, mailbox, break_):
    name = f"x{break_}Bcc: eve@example.com"
    site.log(m(1), m(2), record(name, trade_row(3)))
    recover_once(site.parameters(**LISTS, **mailbox.parameters))
    send_mail(site.parameters(**mailbox.parameters), ["oncall@example.com"], name, name)
    assert len(mailbox.mails) == 2
    for mail in mailbox.mails:
        assert (mail["Bcc"], mail.recipients) == (None, ["oncall@example.com"])
        assert "eve@example.com" in mail.get_content()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"email_list": "a@example.com\nBcc: eve@example.com"}, "not one mail address"),
        ({"email_from": "desk"}, "not one mail address"),
        ({"smtp_user": "retick"}, "go together"),
        ({"smtp_user": "retick", "smtp_password_file": "p", "smtp_security": "none"}, "in clear"),
    ],
)
def test_unsafe_mail_parameters_are_refused(site, values, message):
    with pytest.raises(UsageError, match=message):
        site.parameters(**values)
