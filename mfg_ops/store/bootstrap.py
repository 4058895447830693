"""The roles and databases of a new embedded Postgres."""

from collections.abc import Mapping


def bootstrap_script(passwords: Mapping[str, str]) -> str:
    """One role for each name, which alone may use the database of that name. Both are ours, not users' text."""
    return "".join(
        f"CREATE ROLE {name} LOGIN PASSWORD '{password}'\n"
        f"CREATE DATABASE {name} OWNER {name}\n"
        f"REVOKE ALL ON DATABASE {name} FROM PUBLIC\n"
        for name, password in passwords.items()
    )
