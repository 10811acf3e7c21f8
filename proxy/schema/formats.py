"""The string formats that are steered and validated. Any other is an annotation."""

_DATE = (
    r"(\d{4}-((0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|02-(0[1-9]|1\d|2[0-8]))"
    r"|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)"
)
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:([0-5]\d|60)(\.\d{{1,9}})?"
_OFFSET = rf"([Zz]|[+-]{_CLOCK})"
_HOST = r"[A-Za-z\d]([A-Za-z\d-]*[A-Za-z\d])?(\.[A-Za-z\d]([A-Za-z\d-]*[A-Za-z\d])?)*"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HEX = r"[\dA-Fa-f]"
_SPAN = r"\d+([.,]\d+)?"

FORMATS = {
    name: f"^({pattern})$"
    for name, pattern in {
        "date": _DATE,
        "time": f"{_TIME}{_OFFSET}?",  # pydantic gives this format to times without an offset too
        "date-time": f"{_DATE}[Tt]{_TIME}{_OFFSET}",
        "duration": rf"-?P(({_SPAN}[YMWD]){{1,4}}(T({_SPAN}[HMS]){{1,3}})?|T({_SPAN}[HMS]){{1,3}})",
        "email": rf"{_ATOM}(\.{_ATOM})*@{_HOST}",
        "hostname": _HOST,
        "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
        "uri": r"[A-Za-z][A-Za-z\d+.-]*:[\w~:/?#\[\]@!$&'()*+,;=%.-]*",
        "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    }.items()
}
