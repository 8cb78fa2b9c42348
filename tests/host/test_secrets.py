import shlex

import pytest

from autotune.secrets import holds_secret, masked, sounds_secret


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["--password", "hunter2", "--port", "1"], "--password *** --port 1"),
        (["--db-pass=hunter2", "x"], "--db-pass=*** x"),
        (["--api-key", "hunter2 and more"], "--api-key ***"),
        (["--secret=hunter2 isn't short", "x"], "'--secret=***' x"),
        (["-token", "hunter2"], "-token ***"),
        (["env", "HF_TOKEN=hunter2", "serve"], "env HF_TOKEN=*** serve"),
        (["--db=postgresql://ann:hun/ter@2@db/x"], "--db=postgresql://ann:***@db/x"),
        (["https://h/m?sig=hunter2&v=1"], "'https://h/m?sig=***&v=1'"),
        (["-H", "Authorization: Bearer hunter2"], "-H 'Authorization: Bearer ***'"),
        (['{"password": "hunter2", "n": 1}'], """'{"password": ***, "n": 1}'"""),
        (["-t", "hf_" + "a" * 34], "-t ***"),
        (["ann:hunter2@tcp(db)/x"], "'ann:***@tcp(db)/x'"),
    ],
)
def test_a_command_line_is_shown_without_its_secrets(words, shown):
    assert masked(shlex.join(["serve", *words])) == f"serve {shown}"


@pytest.mark.parametrize(
    "text",
    [
        "serve --max-tokens 512 --eos-token END --tokenizer bert --auth false",
        "serve --no-auth --port {port} app:main http://127.0.0.1:80/v1",
        "KeyError: missing key: dense",
    ],
)
def test_other_text_is_shown_as_it_is(text):
    assert masked(text) == text


def test_a_variable_is_secret_by_its_name_or_by_its_value():
    secret = {"API_KEY": "1234", "DB": "mysql://ann:hunter2@db/x", "OPTS": "user=a password=b"}
    plain = {"TOKENIZERS_PARALLELISM": "false", "STORE": "http://db:80/x", "PATH": "/bin:/sbin"}
    assert [name for name, value in (secret | plain).items() if holds_secret(name, value)] == [
        *secret
    ]


def test_the_secrets_among_postgresqls_parameters():
    secret = ["password", "sslpassword", "oauth_client_secret", "scram_client_key"]
    plain = ["user", "passfile", "sslkey", "require_auth", "keepalives"]
    assert list(filter(sounds_secret, secret + plain)) == secret
