"""Keeps the passwords in addresses out of all that is shown or logged."""

import re

# To the last @, since people type passwords that hold @, / and spaces without escaping them.
_USER = re.compile(r"(?<=://).*@", re.DOTALL)
_QUERY = re.compile(r"(://[^\s?]*\?)\S+")
_STREAM_KEY = re.compile(r"(rtmps?://[^\s/]+/)\S+", re.IGNORECASE)
_IN_THE_PATH = re.compile(r"(pass(?:word|wd)?=|pwd=)\S+", re.IGNORECASE)  # as some cameras have it


def without_secrets(text: str) -> str:
    if "://" not in text:
        return text
    text = _USER.sub("***@", text)
    for pattern in (_QUERY, _STREAM_KEY, _IN_THE_PATH):
        text = pattern.sub(r"\1***", text)
    return text
