"""The base class of every section of plant.yaml."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from mfg_ops.errors import format_suggestion

PRINTABLE_KEY_PATTERN = re.compile(r"[\w -]{1,30}")  # Any other key may be a URL or a token.
NULLABLE_KEYS = ("schedule", "scoring_interval")  # For these, null is an explicit value that disables a DAG.


class ConfigSection(BaseModel):
    """An immutable config section that rejects unknown keys and omits input values from its errors."""

    # Most sections are validated only as part of the whole config, so `defer_build` skips their own validators.
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, raw_section: Any) -> Any:
        """Reject unknown keys, and drop keys with an empty value so that they take their defaults."""
        if not isinstance(raw_section, dict):
            return raw_section
        known_keys = [field.alias or name for name, field in cls.model_fields.items()]
        known_keys_hint = f"Known keys: {', '.join(known_keys)}."
        unknown_keys = [str(key) for key in raw_section if key not in known_keys]
        # YAML splits a URL at its commas, so the keys next to one may be parts of its password.
        if not all(PRINTABLE_KEY_PATTERN.fullmatch(key) for key in unknown_keys):
            raise ValueError(f"unknown key, not shown because it may contain a secret. {known_keys_hint}")
        if unknown_keys:
            messages = [
                f'unknown key "{key}". {format_suggestion(key, known_keys, known_keys_hint)}' for key in unknown_keys
            ]
            raise ValueError("\n".join(messages))
        return {key: value for key, value in raw_section.items() if value is not None or key in NULLABLE_KEYS}
