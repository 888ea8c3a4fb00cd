"""Addresses lead to one host, and their passwords stay private."""

from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from urllib3.util import parse_url

from tabcap import SetupError
from tabcap_clients.jobs.cameras.live.addresses import Address, expanded


def read(text):
    return Address.read(text, "the address", ["http"])


@pytest.mark.parametrize(
    ("text", "shown", "password"),
    [
        ("http://u:Secret@127.0.0.1:1/hook?to=me@127.0.0.2", "http://127.0.0.1:1", "Secret"),
        ("http://127.0.0.1:1/hook?a=b:c&to=me@127.0.0.2", "http://127.0.0.1:1", None),
        ("http://localhost/hooks/me@127.0.0.2", "http://localhost", None),
        (" HTTP://u:Se@cr:et@[::1]:1/live\n", "http://[::1]:1", "Se@cr:et"),
        ("http://u:Se/cret@127.0.0.1/live", "http://127.0.0.1", "Se/cret"),
    ],
)
def test_an_address_with_one_reading_is_taken(text, shown, password):
    address = read(text)
    assert (str(address), address.password) == (shown, password)


@pytest.mark.parametrize(
    "text",
    [
        "http://u:1234/Secret@127.0.0.1/live",
        "http://u:1234?Secret@127.0.0.1",
        "http://u:1234#Secret@127.0.0.1",
        "http://u:/Secret@127.0.0.1",
        "http://u:1234@Secret/x@127.0.0.1",
        "http://u:1234@Secret/x?y=1@127.0.0.1/live",
        "http://u:Secret@127.0.0.1:1234#@127.0.0.2",
        "http://u:Secret@localhost#to@127.0.0.2",
        "http://1234/u:Secret@127.0.0.1",
    ],
)
def test_an_address_with_two_readings_is_refused_without_being_shown(text):
    with pytest.raises(SetupError, match="can be read in two ways") as refusal:
        read(text)
    assert not any(part in refusal.value.message for part in ("1234", "Secret"))


@given(st.text("az1@#/?:&+\\[ ", min_size=1), st.sampled_from(["", "/live", "/cam?channel=1&to=me@127.0.0.2"]))
def test_a_password_that_is_encoded_or_in_a_variable_reaches_its_host_and_is_never_shown(password, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GATE", password)
        texts = [expanded(f"http://admin:{typed}@127.0.0.1:554{path}") for typed in ("${GATE}", quote(password, ""))]
    for address in map(read, texts):
        assert (unquote(urlsplit(address.url).password), parse_url(address.url).host) == (password, "127.0.0.1")
        assert (str(address), "admin" in repr(address)) == ("http://127.0.0.1:554", False)
