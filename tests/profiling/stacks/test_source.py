"""Line tables and names, against what this interpreter says of the standard library."""

import argparse
import asyncio.base_events
import inspect
import typing

import pytest

from rungauge.profiling.stacks import source


def codes(code):
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from codes(constant)


@pytest.mark.parametrize("module", [argparse, typing, asyncio.base_events])
def test_lines_and_qualified_names(module):
    text = inspect.getsource(module)
    for code in list(codes(compile(text, "", "exec")))[1:]:
        for start, _, line in code.co_lines():
            if line:
                found = source.line_at(code.co_linetable, code.co_firstlineno, start)
                assert found == max(line, code.co_firstlineno)
        if "<" not in code.co_qualname.replace("<locals>", ""):
            name = source.qualified_name(code.co_name, code.co_firstlineno, text.split("\n"))
            assert name == code.co_qualname
