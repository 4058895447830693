"""Removal of credentials from URLs and error messages."""

import re
from urllib.parse import unquote, urlsplit

from pydantic import SecretStr


def strip_credentials(url: str) -> str:
    """Return `url` without its user name and password."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def get_url_passwords(url: SecretStr) -> list[str]:
    """Return the password of `url` in its percent-encoded and decoded forms, or an empty list if it has none."""
    password = urlsplit(url.get_secret_value()).password
    return [password, unquote(password)] if password else []


def redact_key(key: str) -> str:
    """Return `key` for an error message, or "***" if it has a character that separates the parts of a URL."""
    return "***" if re.search(r"[:/@?&=]", key) else key


def redact_quoted_urls(message: str) -> str:
    """Replace each double-quoted URL in `message`. Errors quote invalid values, and a URL may be in the wrong key."""
    return re.sub(r""""[^"\s]*://(\S*"|[^"]*")""", '"***"', message)
