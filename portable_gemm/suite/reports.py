"""Writes gtest's XML and JSON reports."""

import json
import re
import time
from datetime import datetime, timezone
from typing import Any
from xml.etree import ElementTree

from portable_gemm.suite.results import Test, by_suite

REPORT_FORMAT = 1

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def report(form: str, tests: list[Test], properties: dict[str, str], ran: bool = True) -> bytes:
    """`properties` describe the whole run. Tests that were only listed have no outcome."""
    properties = {"format": str(REPORT_FORMAT), **properties}
    return (_xml if form == "xml" else _json)(tests, properties, ran)


def _timing(tests: list[Test], form: str) -> dict[str, str]:
    seconds = f"{sum(test.seconds for test in tests):.3f}"
    started = tests[0].started if tests else time.time()
    if form == "xml":
        stamp = datetime.fromtimestamp(started).isoformat(timespec="milliseconds")
        return {"time": seconds, "timestamp": stamp}
    stamp = datetime.fromtimestamp(started, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"time": f"{seconds}s", "timestamp": stamp}


def _group(name: str, tests: list[Test], form: str, ran: bool) -> dict[str, Any]:
    group = {"name": name, "tests": len(tests)}
    if not ran:
        return group
    failures = sum(bool(test.failures) for test in tests)
    skipped = sum(bool(test.skip_reason) for test in tests)
    disabled = sum(test.is_suppressed for test in tests)
    counts = {"failures": failures, "disabled": disabled, "skipped": skipped, "errors": 0}
    return group | counts | _timing(tests, form)


def _case(test: Test, form: str, ran: bool) -> dict[str, Any]:
    case = {"name": test.name, "file": test.case.file, "line": test.case.line}
    if not ran:
        return case
    spell = str.lower if form == "xml" else str.upper
    result = "suppressed" if test.is_suppressed else "skipped" if test.skip_reason else "completed"
    outcome = {"status": spell("notrun" if test.is_suppressed else "run"), "result": spell(result)}
    return case | outcome | _timing([test], form) | {"classname": test.suite}


def _json(tests: list[Test], properties: dict[str, str], ran: bool) -> bytes:
    def case(test: Test) -> dict[str, Any]:
        failures = [{"failure": f"{test.place}\n{text}", "type": ""} for text in test.failures]
        extras = {
            "instruction": test.instruction,
            "failures": failures,
            "skipped": test.skip_reason and [{"message": f"{test.place}\n{test.skip_reason}"}],
        }
        return _case(test, "json", ran) | {key: value for key, value in extras.items() if value}

    suites = [
        _group(suite, members, "json", ran) | {"testsuite": list(map(case, members))}
        for suite, members in by_suite(tests)
    ]
    whole = _group("AllTests", tests, "json", ran) | properties | {"testsuites": suites}
    return json.dumps(whole, indent=2).encode() + b"\n"


def _xml(tests: list[Test], properties: dict[str, str], ran: bool) -> bytes:
    root = _element(None, "testsuites", _group("AllTests", tests, "xml", ran))
    _add_properties(root, properties)
    for suite, members in by_suite(tests):
        parent = _element(root, "testsuite", _group(suite, members, "xml", ran))
        for test in members:
            case = _element(parent, "testcase", _case(test, "xml", ran))
            notes = [("failure", text) for text in test.failures] + [("skipped", test.skip_reason)]
            for tag, text in notes:
                if text:
                    note = _element(case, tag, {"message": f"{test.place}\n{text}"})
                    note.text = note.get("message")
                    if tag == "failure":
                        note.set("type", "")
            if test.instruction:
                _add_properties(case, {"instruction": test.instruction})
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "UTF-8", xml_declaration=True)) + b"\n"


def _add_properties(parent: ElementTree.Element, properties: dict[str, str]) -> None:
    listed = _element(parent, "properties", {})
    for name, value in properties.items():
        _element(listed, "property", {"name": name, "value": value})


def _element(
    parent: ElementTree.Element | None, tag: str, attributes: dict[str, Any]
) -> ElementTree.Element:
    text = {key: _NOT_XML.sub("\ufffd", str(value)) for key, value in attributes.items()}
    if parent is None:
        return ElementTree.Element(tag, text)
    return ElementTree.SubElement(parent, tag, text)
