import io
import json
import shlex
from urllib.parse import quote

import pytest

from taskbell_client.scrubbing import Scrubber

scrub = Scrubber()

# Each has § where the secret is.
FORMS = r"""
{"user": "app", "password": "§", "port": 5432}
{"password":"§"}
{"clientSecret": "§"}
{"body": "{\"api_key\": \"§\"}"}
{'db_password': '§', 'host': 'db'}
{b'password': b'§'}
Config(user='app', password='§', port=1)
User(name=app, password=§)
{User:app Password:§}
{:password=>"§"}
password: §
  POSTGRES_PASSWORD: "§"
İstanbul password: §
Connecting with password: § (attempt 2)
password = §
password = "§"
aws_secret_access_key = §
secret_key_base: §
token: §
{"token": "§"}
API Key: §
"access_token": "§"
os.environ["API_TOKEN"] = "§"
<password>§</password>
deploy --password § --verbose
deploy --api-key=§
Command '['deploy', '--token', '§']' returned non-zero exit status 1.
X-Api-Key: §
PRIVATE-TOKEN: §
> Authorization: Token §
{'Authorization': 'Bearer §'}
+ curl -H 'X-Auth-Token: §' https://example.com
+ STRIPE_KEY=§
+ export PGPASS=§
+ MYSQL_PWD='§' mysql
+ curl -s -u admin:§ https://example.com
+ mysql -u root -p§ shop
+ sshpass -p § ssh db
+ docker login -u ci -p § example.com
Server=db;User Id=sa;Password=§;Encrypt=true
Driver=x;Uid=sa;Pwd=§;
host=db password=§ dbname=shop
https://example.com/?access_token=§&page=2
deploy env=prod db_password=§
ALTER ROLE app WITH PASSWORD '§';
CREATE USER app IDENTIFIED BY '§';
machine example.com login ci password §
{"name": "DB_PASSWORD", "value": "§"}
""".strip().splitlines()
FORMS += ["- name: DB_PASSWORD\n  value: §\n- name: PORT", "password: |\n  §\nuser: app"]

ORDINARY = r"""
token: 5
max_tokens=4096 prompt_tokens: 1234567 total_tokens=99999999
{"token_type": "bearer", "token_expires_at": "2027-01-01T10:00:00Z", "tokenizer": "gpt2-large"}
eos_token='</s>' pad_token: [PAD]
SyntaxError: Unexpected token: '}'
Unexpected token: identifier
password: incorrect
Password: must be at least 8 characters
Invalid password: please try again
{"password": "This field is required."}
{"password": null, "secret": "", "token": false}
password: ********
password: <redacted>
password: ${DB_PASSWORD}
token: ${{ secrets.TOKEN }}
FATAL: password authentication failed for user "app"
Access denied for user 'root'@'localhost' (using password: YES)
passwd: password updated successfully
cat: /etc/passwd: Permission denied
[sudo] password for ben:
--- PASS: TestLogin2 (0.00s)
PASS: test_token_refresh
pass=12 fail=0
tests/test_password.py::test_reset PASSED
src/token.py:12: error: Missing return
    conn = connect(user=user, password=password)
    client = Client(api_key=settings.API_KEY, token=self.token)
    password = os.environ["DB_PASSWORD"]
    token = get_token(user)
    token = await refresh()
    secret = base64.b64decode(raw)
    def login(password: str, token: Optional[str] = None):
    if password == expected:
    headers = {"Authorization": f"Bearer {token}"}
    rows.sort(key=lambda row: row.name)
KeyError: 'password'
fields: ['password', 'email']
key: value
sort_key=created_at primary_key: order_id
Cache restored from key: Linux-node-3f2a9c1d5e7b3f2a9c1d
PWD=/home/ben/src OLDPWD=/home/ben
SSH_AUTH_SOCK=/run/agent.1 KEYBOARD=dvorak-intl TOKENIZERS_PARALLELISM=false
private_key: /etc/ssl/private/site.pem
password_file: db-password
usage: deploy [--password PASSWORD] [--token TOKEN]
docker login --password-stdin example.com
Use --token to sign in
author: Ben Kim, keywords: search2024, monkey: banana12
auth: enabled
Token: refreshing...
error reading secret: context deadline exceeded
failed to hash password: bcrypt: cost too high
line 3: DB_PASSWORD: unbound variable
routing_key=orders.v1 s3_key=data/2024.csv
    token = tokens[0]
mysql -u root -p shop
mkdir -p build
""".strip().splitlines()


@pytest.mark.parametrize("form", FORMS)
def test_a_labelled_secret_is_masked(form):
    shown = form.replace("§", "[secret]")
    for secret in ("hunter2", "Zx9+qL/7Tr4=", "p@ss!W0rd#1", "correcthorsebattery", "9f" * 400):
        assert scrub(form.replace("§", secret)) == shown
    assert scrub(shown) == shown


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("password: swordfish", "password: [secret]"),
        ("password=Summer(2024)", "password=[secret])"),
        ("Uid=sa;Pwd={abc123}", "Uid=sa;Pwd=[secret]}"),
        ('{"pass": "hunter2"}', '{"pass": "[secret]"}'),
        ("stripe_key=live-abc-123456", "stripe_key=[secret]"),
        ("postgres://app:p@ss@db/shop", "postgres://app:[secret]@db/shop"),
        ("password: 123456", "password: [secret]"),
        ("password: blue horse staple\nuser: app", "password: [secret]\nuser: app"),
        (r'"password": "two \" words", "a": 1', '"password": "[secret]", "a": 1'),
        (r"+ PGPASS='it'\''s mine' psql", "+ PGPASS='[secret]' psql"),
        ("password=a&b,c;d9 next", "password=[secret] next"),
        ("Cookie: session=abc; other=def", "Cookie: [secret]"),
        ('"stripe_key": "a1b2c3d4e5f6g7h8"', '"stripe_key": "[secret]"'),
        ('{"password": "cut sho', '{"password": "[secret]'),
    ],
)
def test_the_whole_value_is_masked(text, shown):
    assert scrub(text) == scrub(shown) == shown


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_output_stays_readable(text):
    assert scrub(text) == text


@pytest.mark.parametrize("spell", [json.dumps, repr, quote, lambda text: shlex.quote(text).replace("'\"'\"'", r"'\''")])
def test_a_known_secret_is_masked_however_it_is_quoted(spell):
    secret = 'it\'s\\a "sécret"'
    assert Scrubber([secret])(spell(secret)).strip("'\"") == "[secret]"


def test_a_scrubber_can_be_extended_and_stays_as_it_was():
    first = Scrubber(["first-value"])
    assert first.including(["other-value"])("first-value other-value") == "[secret] [secret]"
    assert first("other-value") == "other-value"


def test_a_file_is_not_cut_between_a_label_and_its_secret():
    unit = '"password": "two words9", blue horse staple, '
    for shift in range(0, len(unit), 4):
        text = "x" * (255 * 1024 - 200 + shift) + f" {unit * 60}"
        shown = "".join(Scrubber(["blue horse staple"]).blocks(io.StringIO(text)))
        assert shown == text.replace("two words9", "[secret]").replace("blue horse staple", "[secret]")
