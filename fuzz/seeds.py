"""Cuts binlogs and the test cases into seeds for the fuzz targets. Usage: seeds.py BINLOGS CORPUS"""

import hashlib
import re
import struct
import sys
from pathlib import Path

# As in targets/binlog.rs.
SEPARATOR = b"\xf5EV\xf5"
LONGEST = 4096
HEADER = 19
QUERY, FORMAT_DESCRIPTION, XA_PREPARE = 2, 15, 38
GTID, ANONYMOUS_GTID, GTID_TAGGED, MARIADB_GTID = 33, 34, 42, 162

UUID = "3e11fa47-71ca-11e1-9e33-c80aa9429562"
GTID_SETS = [f"{UUID}:1-19:21:Tag:1,\n{UUID}:20|{UUID}:5-30:tag:2-4", f"{UUID}:7|0-1-7", "0-2-8,1-1-1|0-1-7"]
FILTERS = ["lower", "upper", "hex", "uuid", "md5", "sha1", "sha256", "any"]


def events(path):
    """The file's events. Only the format description keeps its checksum."""
    data = path.read_bytes()
    at = 4
    checksum = 0
    while at + HEADER <= len(data):
        (length,) = struct.unpack_from("<I", data, at + 9)
        event = data[at : at + length]
        at += length
        if event[4] == FORMAT_DESCRIPTION:
            checksum = 4 if event[-5] == 1 else 0
            yield event
        else:
            yield event[: length - checksum]


def transactions(events):
    """Events from one GTID to the next. A prepared XA transaction goes with the next one, which may commit it."""
    group = []
    for event in events:
        starts = event[4] in (GTID, ANONYMOUS_GTID, GTID_TAGGED, MARIADB_GTID)
        if starts and group and group[-1][4] != XA_PREPARE:
            yield group
            group = []
        group.append(event)
    yield group


def statement(event):
    database, _, variables = struct.unpack_from("<BHH", event, HEADER + 8)
    return event[HEADER + 13 + variables + database + 1 :]


def binlog_seeds(path):
    description, *rest = events(path)
    is_mariadb = b"MariaDB" in description
    for number, group in enumerate(transactions(rest)):
        choice = (number % 64) << 2 | is_mariadb
        yield "binlog", bytes([choice]) + SEPARATOR.join(b"\0" + event for event in [description, *group])
        for event in group:
            if event[4] == QUERY:
                yield "statement", b"\4" + statement(event)


def test_seeds(root):
    """Statements, rules and values that the tests spell out."""
    for sql in re.findall(r'"([A-Z]{2,} .*?)"', (root / "src/mysql/statement/tests.rs").read_text()):
        yield "statement", b"\4" + sql.encode()
    text = "".join(path.read_text() for path in sorted(root.glob("tests/cases/*.toml")))
    for rules in re.findall(r"^rules = '(\{.*\})'$", text, re.MULTILINE):
        yield "template", f"{rules}\n07\n1a:b".encode()
    # A change of case alters the length of İ, expands ß, and spells Σ by its place in a word.
    for name in FILTERS:
        yield "template", f"k:{{a|{name}}}:{{b|upper|{name}}}\n\0İ:ß\n\2ΑΣ,Α".encode()
    for number, value in enumerate(re.findall(r', key = "(.*?)"', text)):
        name = FILTERS[number % len(FILTERS)]
        yield "template", f"k:{{a}}:{{b|{name}}}:*\n\0{value}".encode()


def main(binlogs, corpus):
    seeds = [("gtid", text.encode()) for text in GTID_SETS]
    seeds += test_seeds(Path(__file__).parent.parent)
    for path in sorted(binlogs.iterdir()):
        seeds += binlog_seeds(path)
    for target, seed in seeds:
        if len(seed) <= LONGEST:
            (corpus / target).mkdir(parents=True, exist_ok=True)
            (corpus / target / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
