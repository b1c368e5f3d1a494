import asyncio
import json
import random
import re
from importlib.resources import files

import pytest
from stdnum import iban, luhn

from tiercron.core import redaction
from tiercron.routing import numbers, privacy
from tiercron.routing.privacy import Finding, find, scan

RANDOM = "r7Kq2Vw9" + "Lm4Xc8Tb" + "1Nz6Hd3J" + "s5Fg0PyA" + "e2Ui7Oo4"
HEX = "8c1f04be" + "77d2a9e3" + "50b6c4d1" + "f9e28a37"
CARD = "4012 8888 " + "8888 1881"
PREFIXES = """sk- sk-ant-api03- sk-or-v1- xai- gsk_ hf_ npm_ nvapi- AIza ghs_ github_pat_ glpat-
sk_live_ xoxb-1234- ya29. whsec_ pypi-Ag 123456789:AA"""

# A "|" keeps this file from looking like a leak, and is removed.
SENSITIVE = {
    "an API key": [
        *(prefix + RANDOM for prefix in PREFIXES.split()),
        "sk-" + HEX,
        "鍵はsk-" + RANDOM + "です",
        "?next=a%3Dsk-" + RANDOM,
        "AS|IAZ7QW3ERT5YUI2OPK",
        "ey|JhbGciOiJIUzI1NiJ9.ey|JzdWIiOiI0MiJ9." + RANDOM,
        "https://hooks.sl|ack.com/services/T0123/B0456/" + RANDOM,
    ],
    "a private key": [
        "-----BEGIN PRI|VATE KEY-----",
        "-----BEGIN RSA PRI|VATE KEY-----",
        "-----BEGIN PGP PRI|VATE KEY BLOCK-----",
    ],
    "a bearer token": [
        "authorization: bea|rer " + HEX,
        "curl -H 'Authorization: Ba|sic YWxhZGRpbjpvcGVuc2VzYW1l'",
        "Bea|rer abc123def456",
    ],
    "a URL with a password": [
        "redis://:|hunter2@cache:6379",
        "mongodb+srv://app:|swordfish@db.example.org/x",
        "amqp://app:|p%40ss@[::1]/",
        "https://ana@corp.example:|w1nter@proxy",
    ],
    "a password": [
        "pass|word=swordfish",
        "pass|word=secret",
        "Pass|word: TopSecret",
        "db.pass|word=open.sesame",
        "pass|word=yourmom99",
        "pass|word=%40bc123x",
        "pass|word='!Passw0rd 9'",
        "Pass|word: hunter2",
        "pass|word: swordfish",
        "pass|word = tulip",
        "pass|word=None pass|word=hunter2",
        "export PGPASS|WORD='correct horse battery'",
        "DB_PASS|WORD=my_secret_pass",
        "SMTP_PA|SS=winter2027",
        "Server=db;Uid=sa;Pw|d=Str0ng!;",
        "?user=a&pass|word=letmein&x=1",
        '{"adminPass|word":"opensesame"}',
        "{'pass|wd' => 'p4ss'}",
        "<pass|word>swordfish</password>",
        "- name: DB_PASS|WORD\n  value: swordfish",
        "**Pass|word:** Summer2027!",
        "pass|word: “tulip-river”",
        "mysql -u root -|pS3cret orders",
    ],
    "a secret": [
        "aws_secret_access_k|ey = /" + RANDOM,
        "X-Api-K|ey: " + HEX,
        "API k|ey: " + HEX,
        "apiK|ey: 'abcd1234efgh'",
        "SECRET_K|EY=correct-horse-battery",
        "client_sec|ret=verywellhidden",
        "GET /v1?access_tok|en=" + HEX,
        "tok|en: " + RANDOM,
        "sec|ret: s3cr3t!",
        "MAPS_K|EY=" + HEX,
        "Cookie: session|id=" + HEX,
        "AccountK|ey=" + RANDOM + "==;",
    ],
    "a password or secret": [
        "DB_PASS|WORD=a&B9(x;q",
        "login --pass|word hunter2 --verbose",
        "curl -|u ana:w1nter https://example.org",
        "My pass|word is hunter2, keep it safe",
        "The pass|word for the router is Tr0ub4dor",
        "machine example.org login ana pass|word swordfish",
        "CREATE USER a IDENTIFIED B|Y 'swordfish';",
    ],
    "a Social Security number": ["078-05-|1120", "It is 123-45-|6789.", "SSN: 219 09 |9999"],
    "a card number": [
        CARD,
        CARD.replace(" ", "") + ".",
        CARD.replace(" ", "-"),
        CARD.replace(" ", "\u00a0"),
        f"2027 {CARD} 123",
        f"7,{CARD.replace(' ', '')},ok",
        "3782 822463 |10005",
        "37828224|6310005",
        "5555 5555 |5555 4444",
        "22230031|22003222",
        "6011-1111-|1111-1117",
    ],
    "an IBAN": [
        "GB82 WEST 1234 |5698 7654 32 THEN PAY",
        "FR14 2004 1010 |0505 0001 3M02 606",
        "iban:nl91abna|0417164300",
        "NO93 8601 |1117 947",
    ],
    "a confidentiality marking": [
        "STRICTLY CONFIDENTIAL",
        "This file is highly confidential.",
        "**Classification:** Confidential",
        '{"data_classification": "restricted"}',
        "Plan\r\nCONFIDENTIAL\r\nPage 1",
        "TOP SECRET//NOFORN",
        "Subject: [Confidential] offer",
        "Confidential \u2013 do not distribute",
        "TLP:AMBER",
        '{"tlp": "RED"}',
        "tags: [tlp:amber+strict]",
    ],
}
CASES = [(kind, text.replace("|", "")) for kind, texts in SENSITIVE.items() for text in texts]

ORDINARY = [
    "",
    "password: must be at least twelve characters",
    "The password is required, and the token is expired.",
    "Pass --password PASSWORD or use the --token option.",
    "password=$DB_PASSWORD secret: {{ vault.secret }} api_key=%API_KEY%",
    "password: ******** token=[REDACTED] api_key=YOUR_API_KEY",
    "OPENAI_API_KEY=sk-" + "x" * 32,
    "api_key = os.environ['KEY']; password = getpass(); secret=settings.client_secret",
    "def f(password: str, token: Optional[str] = None, api_key=api_key): ...",
    "connect(password=db_password, token=next_token)",
    "The token is base64-encoded; client_secret='client_secret', auth = SigV4AuthForBedrock(x)",
    "It confines login and password changing services.",
    "Here is the secret: consistency",
    "token: 2027-01-02T03:00:00Z PWD=C:\\Users reset password: success",
    "password_file=/run/secrets/db PWD=/home/ana/src",
    '{"password": "Enter your password", "token": "identifier", "max_tokens": 100000}',
    "pam_unix(passwd:chauthtok): password changed for ana",
    "PASS: test_login2 pass=1523 fail=0",
    f"next_page_token={RANDOM} cache_key={HEX} PUBLIC_KEY={RANDOM}",
    "postgres://user:password@localhost/db https://example.org:8443/a@b ssh://git@host:22/x",
    "docker run -u 1000:1000 app; mysql -u root -p orders",
    "sk-ecdsa-sha2-nistp256-cert-v01@openssh.com and task-" + RANDOM,
    "Use Bearer authentication: Authorization: Bearer YOUR_TOKEN",
    "-----BEGIN PUBLIC KEY----- -----BEGIN CERTIFICATE-----",
    "000-12-3456 666-12-3456 202-555-0143 part 9-123-45-6789-2",
    "4012 8888 8888 1882, p=0.4012888888881881, EAN 4222222222222",
    "GB82 WEST 1234 5698 7654 33",
    "Access is restricted. Keep it confidential. This method is for internal use only.",
    "Image classification: cats and dogs",
    "\ud800 lone surrogate, C:\\users\\new and \\u12",
]


def test_conformance(conformance):
    cases = json.loads((conformance / "privacy-cases.json").read_text())
    assert [c for c in cases if bool(find("".join(c["text"]))) != c["sensitive"]] == []


@pytest.mark.parametrize(("kind", "text"), CASES)
def test_sensitive_text_is_found_however_it_is_wrapped(kind, text):
    found = find(text)
    assert found and found.kind == kind
    log = f"é\n\t{text}\nend"
    once = json.dumps({"log": log})
    for wrapped in log, once, json.dumps([once]), f"\x1b[31m{text}\x1b[0m", f"\ufeff{text}":
        assert find(wrapped), wrapped


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_not(text):
    assert find(text) is None
    assert find(json.dumps({"log": f"start\n{text}\n"})) is None


def test_a_finding_names_kind_and_line_only():
    assert str(find(f"one\r\ntwo \\n still two\n{CARD}\n")) == "a card number on line 3"


def test_random_keys_are_never_taken_for_placeholders():
    rng = random.Random(1)
    alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
    for _ in range(1000):
        value = "".join(rng.choices(alphabet, k=rng.randint(24, 100)))
        for lead in "sk-", "Bearer ", "api_key: ", "password=", "token=":
            assert find(lead + value), lead + value


def test_the_homes_own_secrets():
    redaction.remember("plain\\nkey-é.(x)")
    assert find("a\nplain\\nkey-é.(x)") == Finding("one of this home's secrets", 2)
    assert find(json.dumps("plain\\nkey-é.(x)"))
    assert find("plain key") is None


def test_users_patterns():
    patterns = ("Projekt Müller", r"^CASE-\d+$", r"(a+)+z")
    assert find("x\nCASE-12\ny", patterns) == Finding("a match of sensitivity pattern 2", 2)
    assert find(json.dumps("Projekt Müller"), patterns)
    assert find("a" * 200_000 + "\ud800", patterns) is None


def test_a_secret_is_found_across_every_cut_of_a_large_text():
    secret = json.dumps(json.dumps("\n" + CARD.replace(" ", "\u00a0")))
    for offset in range(len(secret)):
        assert find(" " * (privacy._PIECE - offset) + secret), offset


@pytest.mark.parametrize("filler", ["4", "4111 ", "sk-", "\\", "\\u", "mysql ", "password=None "])
def test_a_flood_of_near_misses_hides_nothing(filler):
    flood = filler * (300_000 // len(filler))
    assert find(flood) is None
    assert find(f"{flood}\n pass" + "word=hunter2") == Finding("a password", 2)


async def test_the_loop_runs_during_a_large_scan():
    scanning = asyncio.create_task(scan("word\n" * 400_000 + CARD))
    await asyncio.sleep(0)
    assert not scanning.done()
    assert await scanning == Finding("a card number", 400_001)


def test_card_checksums_agree_with_stdnum():
    rng = random.Random(2)
    for _ in range(500):
        number = rng.choice((f"4{rng.randrange(10**15):015}", f"37{rng.randrange(10**13):013}"))
        assert bool(find(number)) == luhn.is_valid(number)


def test_every_country_of_the_iban_registry():
    registry = (files("stdnum") / "iban.dat").read_text()
    countries = re.findall(r'(?m)^(\w\w) .*bban="(.*?)"', registry)
    assert len(countries) >= sum(len(names.split()) for names in numbers.IBAN_LENGTHS.values())
    for country, layout in countries:
        fields = re.findall(r"(\d+)!(\w)", layout)
        account = "".join(("7" if kind == "n" else "K") * int(size) for size, kind in fields)
        number = country + iban.calc_check_digits(f"{country}00{account}") + account
        assert find(f"to {iban.format(number)} today") == Finding("an IBAN", 1), country


@pytest.mark.parametrize(
    ("lead", "found"),
    [("id=", False), ('"spanId": "', False), ("card_id=", True), ("paid: ", True)],
)
def test_a_trace_id_that_passes_for_a_card_is_none(lead, found):
    assert bool(find(f"request done {lead}4905778982" + "973272 in 4ms")) == found
