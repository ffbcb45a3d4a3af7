import pytest
import torch

from rungauge.benchmarking.worker.methods import METHODS


@pytest.mark.parametrize("name", METHODS)
def test_variants_do_the_same_work(name):
    works = [build(torch.device("cpu"), True) for build in METHODS[name].variants.values()]
    results = [work.step() for work in works]
    assert [work.check() for work in works] == [None] * len(works)
    assert len({work.samples for work in works}) == 1
    if name == "bf16-adamw":
        assert works[0].bytes == 2 * works[1].bytes
    if name == "znn":
        assert len({tuple(own.shape for own in result) for result in results}) == 1
