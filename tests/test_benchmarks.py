"""The benchmark compares like with like."""

from dataclasses import replace

import pytest
import torch

from benchmarks.tools import TOOLS
from benchmarks.workloads import workload
from tomutils.engine import load_model


@pytest.mark.parametrize("name", ["last_token_sweep", "mediation_map"])
def test_every_tool_computes_the_same_logits(checkpoint, name):
    model = load_model(checkpoint, dtype="float32", device="cpu", use_cache=False)
    work = workload(name, model)
    work = replace(work, cells=work.cells[::2])
    with torch.no_grad():
        ours, *peers = (tool(model, work)() for tool in TOOLS.values())
    assert (ours[0] - ours[-1]).abs().max() > 0.01
    for theirs in peers:
        torch.testing.assert_close(theirs, ours, atol=1e-3, rtol=0)
