from types import SimpleNamespace

import pytest
import torch

from minitf_train.distributed import cores
from minitf_train.recipes.schema import Recipe

ONE_CPU = SimpleNamespace(device=torch.device("cpu"), num_processes=1)


@pytest.mark.parametrize(("budget", "expected"), [({"minutes": 1}, [4, 3, 1, 1, 4]), ({"steps": 5}, [4] * 5)])
def test_a_run_against_the_clock_uses_the_cores_that_are_free(budget, expected, monkeypatch):
    clocks, threads = [cores.Clocks(0, 0)], [4]
    monkeypatch.setattr(cores, "read_clocks", lambda: clocks[-1])
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads[-1])
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    seen = []
    with cores.sharing_cores(ONE_CPU, optimizer, Recipe(**budget)):
        for free in (3.8, 3.2, 1.33, 0.4, 16):
            clocks.append(cores.Clocks(clocks[-1].wall + 2, clocks[-1].free + 2 * free))
            optimizer.step()
            seen.append(threads[-1])
        clocks.append(cores.Clocks(clocks[-1].wall + 2, clocks[-1].free))
        optimizer.step()
    assert seen == expected and threads[-1] == 4
