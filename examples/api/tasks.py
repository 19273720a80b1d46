"""The call to the API, and an RQ job that makes it."""

import json
import os
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import distq


def complete(prompt: str) -> tuple[str, int]:
    """Return the answer, and what it cost."""
    body, headers = json.dumps({"prompt": prompt}).encode(), {"Content-Type": "application/json"}
    try:
        with urlopen(Request(f"{os.environ['API_URL']}/complete", body, headers)) as reply:
            answer = json.load(reply)
    except HTTPError as error:
        if error.code == 429:
            raise distq.BackOff(int(error.headers["Retry-After"])) from None
        raise
    return answer["text"], answer["tokens"]


def summarize(prompt: str) -> str:
    text, tokens = complete(prompt)
    distq.settle({"tokens": tokens})
    return text
