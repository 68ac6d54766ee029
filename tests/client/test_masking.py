import pytest

from taskbell_client.masking import clipped, secret_values

VALUE = "Zx9qL7Tr4w"


def secrets(name, value):
    return set(secret_values({name: value})) - {""}


@pytest.mark.parametrize(
    "name",
    [
        "API_TOKEN",
        "STRIPE_KEY",
        "PGPASS",
        "PGPASSWORD",
        "TASKBELL_ARG_DB_PASSWORD",
        "MYSQL_PWD",
        "dbPassword",
        "apiKey",
        "SECRET_KEY_BASE",
        "GITHUB_TOKEN_2",
        "API_KEY_PROD",
        "SSHPASS",
        "DB_PASS",
        "GH_PAT",
        "NPM_AUTH",
        "SLACK_WEBHOOK_URL",
        "db-password",
        "OPENAI_APIKEY",
    ],
)
def test_a_variable_is_secret_by_the_words_in_its_name(name):
    assert secrets(name, VALUE) == {VALUE}


@pytest.mark.parametrize(
    "name",
    [
        "PWD",
        "OLDPWD",
        "KEYBOARD",
        "SSH_AUTH_SOCK",
        "TOKENIZERS_PARALLELISM",
        "MONKEY",
        "GIT_AUTHOR_NAME",
        "PASSWORD_FILE",
        "PUBLIC_KEY",
        "CACHE_KEY",
        "GIT_ASKPASS",
        "PROXY_BYPASS",
        "MAX_TOKENS",
        "TOKEN_URL",
        "SECRET_NAME",
        "PATH",
        "PASSENGER_ENV",
        "XAUTHORITY",
    ],
)
def test_other_variables_are_not(name):
    assert not secrets(name, VALUE)


@pytest.mark.parametrize("value", ["true", "disabled", "4096", "/home/Ben/.ssh/id_rsa", "~/deploy", "keys/site.pem"])
def test_a_setting_or_a_path_is_no_secret(value):
    assert not secrets("DEPLOY_KEY", value) | secrets("DB_PASSWORD", value)


@pytest.mark.parametrize("value", ["hunter2", "482913", "/Xq3/k9ZrT+aB1c"])
def test_a_short_password_and_base64_that_starts_with_a_slash_are(value):
    assert secrets("PGPASS", value) == {value}


def test_the_password_in_any_variables_url_is_secret():
    assert secrets("DATABASE_URL", "postgresql://app:p%40ssw0rd!@db/shop") == {"p@ssw0rd!"}


def test_text_that_is_cut_says_so():
    assert clipped("x" * 9000) == "x" * 7999 + "…"
