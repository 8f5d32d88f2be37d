from datetime import UTC, datetime, timedelta

import pytest
from cryptography.x509 import DNSName, load_pem_x509_certificates
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from gatekeeper.webhook.x509 import LIFETIME, advance, issue, usable

HOST = "quota-gatekeeper.quota-gatekeeper.svc"
START = datetime(2030, 1, 1, tzinfo=UTC)
DUE = START + LIFETIME * 0.7


def trusts(bundle, certificate, now):
    verifier = PolicyBuilder().store(Store(load_pem_x509_certificates(bundle))).time(now)
    try:
        verifier.build_server_verifier(DNSName(HOST)).verify(load_pem_x509_certificates(certificate)[0], [])
    except VerificationError:
        return False
    return True


@pytest.fixture
def first():
    return advance({}, HOST, START, False)


def test_a_new_certificate_is_trusted_by_a_clock_that_is_somewhat_behind(first):
    assert trusts(first["ca.crt"], first["tls.crt"], START - timedelta(minutes=30))


def test_the_secret_holds_no_key_but_the_served_one(first):
    assert [key for key, value in first.items() if b"PRIVATE KEY" in value] == ["tls.key"]


def test_nothing_changes_in_the_first_two_thirds_of_its_life(first):
    assert advance(first, HOST, START + LIFETIME * 0.66, True) == first


def test_a_successor_is_served_only_once_it_is_trusted(first):
    staged = advance(first, HOST, DUE, True)
    assert staged["tls.crt"] == first["tls.crt"]
    assert not trusts(first["ca.crt"], staged["next.crt"], DUE)
    assert advance(staged, HOST, DUE, False) == staged
    assert advance(staged, HOST, DUE, True) == {
        "ca.crt": staged["ca.crt"],
        "tls.crt": staged["next.crt"],
        "tls.key": staged["next.key"],
    }


def test_a_successor_takes_over_untrusted_if_its_predecessor_has_expired(first):
    staged = advance(first, HOST, DUE, False)
    assert advance(staged, HOST, START + LIFETIME, False)["tls.crt"] == staged["next.crt"]


def test_for_years_each_step_is_trusted_by_the_bundle_before_it_and_the_bundle_stays_small(first):
    data, served = first, set()
    for week in range(5 * 52):
        now = START + timedelta(weeks=week)
        old, data = data, advance(data, HOST, now, True)
        assert trusts(old["ca.crt"], data["tls.crt"], now)
        assert trusts(data["ca.crt"], old["tls.crt"], now)
        assert len(load_pem_x509_certificates(data["ca.crt"])) <= 3
        served.add(data["tls.crt"])
    assert len(served) > 5


@pytest.mark.parametrize(
    "damage",
    [
        {"tls.crt": b""},
        {"tls.key": b"-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"},
        {"tls.key": issue(DNSName(HOST), START)["tls.key"]},
        {"ca.crt": b"\xff"},
        {"ca.crt": issue(DNSName(HOST), START)["ca.crt"]},
        issue(DNSName("another.svc"), START),
        issue(DNSName(HOST), START - LIFETIME),
    ],
    ids=["empty", "broken key", "another key", "broken authority", "another authority", "another host", "expired"],
)
def test_a_secret_that_cannot_serve_is_replaced_at_once(first, damage):
    data = advance(first | damage, HOST, START, False)
    assert usable(data, HOST, START)
    assert trusts(data["ca.crt"], data["tls.crt"], START)
