import pytest
import torch


@pytest.fixture(autouse=True)
def threads():
    """Sets PyTorch's thread count, which is one unless a test asks for more."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield torch.set_num_threads
    torch.set_num_threads(before)
