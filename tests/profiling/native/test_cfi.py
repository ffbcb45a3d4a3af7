"""Our reading of `.eh_frame`, against pyelftools' of the same C library."""

import random

import pytest
from elftools.dwarf.callframe import FDE, RegisterRule
from elftools.elf.elffile import ELFFile

from rungauge.profiling.native import cfi
from rungauge.profiling.native.binary import Binary
from rungauge.profiling.native.spaces import current_mappings
from rungauge.profiling.native.symbols import Symbols, demangle

LIBC = next(m.path for m in current_mappings("self") if "/libc." in m.path or "/libc-" in m.path)


def test_rules_match_an_independent_reader():
    with open(LIBC, "rb") as file:
        ours = cfi.Frames(Binary(LIBC, file))
        entries = [e for e in ELFFile(file).get_dwarf_info().EH_CFI_entries() if isinstance(e, FDE)]
        checked = 0
        for entry in random.Random(0).sample(entries, 500):
            end = entry["initial_location"] + entry["address_range"]
            for row in {row["pc"]: row for row in entry.get_decoded().table}.values():
                if row["cfa"].expr is None and row["pc"] < end:
                    rule = ours.rule_at(row["pc"])
                    assert (rule.register, rule.offset) == (row["cfa"].reg, row["cfa"].offset)
                    assert {r: at for r, base, at in rule.saved if base == cfi.FRAME_ADDRESS} == {
                        register: saved.arg
                        for register, saved in row.items()
                        if isinstance(register, int) and saved.type == RegisterRule.OFFSET
                    }
                    checked += 1
    assert checked > 2000


@pytest.mark.parametrize("seed", range(6))
def test_a_damaged_file_gives_names_or_nothing(tmp_path, seed):
    chance = random.Random(seed)
    with open(LIBC, "rb") as file:
        content = bytearray(file.read())
    for _ in range(20_000):
        content[chance.randrange(64 * (seed % 2), len(content))] = chance.randrange(256)
    (tmp_path / "libc").write_bytes(content[: len(content) // (1 + seed // 4)])
    with open(tmp_path / "libc", "rb") as file:
        symbols = Symbols(Binary("libc", file))
        assert all(symbols.locate(chance.randrange(len(content))).name for _ in range(500))


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("main.cold", "main"),
        ("__grid_MOD_relax", "grid::relax"),
        ("_Z3fooIiEvT_.isra.0", "foo<int>"),
        ("_ZN12_GLOBAL__N_13barEv", "(anonymous namespace)::bar"),
        ("_ZNK1AclEi", "A::operator()"),
        ("_ZN1AlsEi", "A::operator<<"),
        ("_Znwm", "operator new"),
        ("_ZZ4mainENKUlvE_clEv", "main::'lambda'()::operator()"),
        ("_Z4stepv._omp_fn.1", "step._omp_fn.1"),
        ("_Znonsense", "_Znonsense"),
    ],
)
def test_demangling(symbol, name):
    assert demangle(symbol) == name
