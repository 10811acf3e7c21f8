"""What a slip of the hand leaves where a key should be. Anyone could guess these, so they are no keys."""

import re

from proxy.runtime.settings.keys import ApiKey, checked_key

_FIELDS = "|".join(ApiKey.__struct_fields__)
_SLIPS = {
    r"\$[{(]|^\$(env:)?[A-Za-z_]\w*$|\$[A-Z][A-Z0-9]*_[A-Z0-9_]+$|^%\w+%$|\{\{|^`.*`$|^(os\.environ/|env:)": (
        "this is a variable that nothing has expanded: write the key itself, or name a file that holds it"
    ),
    rf"(^|[{{,:])({_FIELDS})[:=]": "this is a field and its value: put a colon and a space between them",
    r"^[^=]+:$|^[A-Z]+(_[A-Z]+)*_(KEYS?|TOKEN)=$": "this is a name whose key is missing",
    r"^(file:|@)?((~|\.\.?)?(/[a-z_.][a-z0-9_.-]*)(/[\w.-]+)+|[A-Z]:\\.*|[\w./~-]+\.(txt|key|ya?ml|json|env))$": (
        "this is the path of a file: give it as key_file or api_keys_file"
    ),
    r"(?i)^(true|false|yes|no|on|off|none|null|nil|undefined|disabled)$": (
        "this word is no key: check the line's indentation, or write `api_keys: []` for no keys"
    ),
    r"^<.*>$|^[\W_]+$|^(#|//)[a-zA-Z]*$": "this is a placeholder or a comment, and not a key",
    r"""^(".*"|'.*')$""": "this key is in quotes, which would be part of it: leave them out",
}


def checked_own_key(key: str) -> str:
    """Return a key that is to open the gateway. Raises `ValueError`, which does not quote it."""
    for pattern, cause in _SLIPS.items():
        if re.search(pattern, key.strip()):
            raise ValueError(cause)
    return checked_key(key)
