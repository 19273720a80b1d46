"""A whole Redis in each format, as its release stored it."""

import gzip
import json
from pathlib import Path

FIXTURES = sorted(Path(__file__).parent.glob("*.json.gz"))


def raw(value):
    """Bytes are kept as Latin-1 text."""
    if isinstance(value, dict):
        return {raw(field): raw(text) for field, text in value.items()}
    if isinstance(value, list):
        return list(map(raw, value))
    return value.encode("latin-1") if isinstance(value, str) else value


def load(client, path):
    fixture = json.loads(gzip.decompress(path.read_bytes()))
    for name, (kind, content) in fixture["keys"].items():
        key, value = raw(name), raw(content)
        match kind:
            case "hash":
                client.hset(key, mapping=value)
            case "zset":
                client.zadd(key, dict(value))
            case "list":
                client.rpush(key, *value)
            case "set":
                client.sadd(key, *value)
            case "stream":
                for entry_id, fields in value:
                    client.xadd(key, fields, entry_id)
    return fixture
