"""Each Python's offsets, against its own headers."""

import subprocess

import pytest
import rig

from rungauge.profiling.stacks import layouts

DUMP = """
import ctypes, sys, sysconfig
print(sysconfig.get_path("include"))
print(bytes((ctypes.c_char * 1024).in_dll(ctypes.pythonapi, "_PyRuntime")).hex())
"""


def members(minor):
    frame = "PyFrameObject, f_" if minor == 10 else "_PyInterpreterFrame, "
    found = {
        "interpreters": "_PyRuntimeState, interpreters.head",
        "interpreter_next": "PyInterpreterState, next",
        "threads": "PyInterpreterState, " + ("tstate_head" if minor == 10 else "threads.head"),
        "thread_next": "PyThreadState, next",
        "thread_frame": "PyThreadState, "
        + {10: "frame", 11: "cframe", 12: "cframe"}.get(minor, "current_frame"),
        "thread_id": "PyThreadState, " + ("thread_id" if minor == 10 else "native_thread_id"),
        "gil_holder": "_PyRuntimeState, ceval.gil.last_holder"
        if minor < 12
        else "PyInterpreterState, _gil.last_holder",
        "frame_previous": frame + ("back" if minor == 10 else "previous"),
        "frame_code": frame + {10: "code", 11: "f_code", 12: "f_code"}.get(minor, "f_executable"),
        "frame_instruction": frame
        + {10: "lasti", 11: "prev_instr", 12: "prev_instr"}.get(minor, "instr_ptr"),
        "object_type": "PyObject, ob_type",
        "code_file": "PyCodeObject, co_filename",
        "code_name": "PyCodeObject, " + ("co_name" if minor == 10 else "co_qualname"),
        "code_lines": "PyCodeObject, co_linetable",
        "code_first_line": "PyCodeObject, co_firstlineno",
        "bytes_size": "PyVarObject, ob_size",
        "bytes_data": "PyBytesObject, ob_sval",
        "text_length": "PyASCIIObject, length",
        "text_state": "PyASCIIObject, state",
    }
    if minor > 10:
        found["code_bytecode"] = "PyCodeObject, co_code_adaptive"
    if minor > 11:
        found["frame_owner"] = "_PyInterpreterFrame, owner"
    if minor in (11, 12):
        found["cframe_frame"] = "_PyCFrame, current_frame"
    sizes = {"ascii_data": "sizeof(PyASCIIObject)"}
    return {name: f"offsetof({member})" for name, member in found.items()} | sizes


@pytest.mark.parametrize("version", rig.PYTHONS)
def test_offsets(tmp_path, version):
    dump = subprocess.check_output([rig.interpreter(version), "-c", DUMP], text=True)
    include, runtime = dump.splitlines()
    minor = int(version[2:4])
    layout = layouts.layout_for(minor, bytes.fromhex(runtime))
    assert layout.free_threaded == version.endswith("t")
    frames = "frameobject.h" if minor == 10 else "internal/pycore_frame.h"
    headers = (
        "stddef.h",
        "Python.h",
        "internal/pycore_runtime.h",
        "internal/pycore_interp.h",
        frames,
    )
    if minor > 13:
        headers += ("internal/pycore_interpframe.h",)
    lines = [f"#include <{header}>" for header in headers]
    for name, offset in members(minor).items():
        lines.append(f'_Static_assert({offset} == {getattr(layout, name)}, "{name}");')
    (tmp_path / "check.c").write_text("\n".join(lines))
    options = ["-fsyntax-only", "-DPy_BUILD_CORE", f"-I{include}", f"-I{include}/internal/mimalloc"]
    done = subprocess.run([rig.need("cc"), *options, "check.c"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
