"""The calls whose results are in the samples of each cache, which the released commit wrote."""

from tomutils import engine
from tomutils.commands import grid, runner
from tomutils.models import checkpoints, tuning
from tomutils.models.backends import LocalBackend, Request
from tomutils.storage import cache

SWEEP = {"size": "cpu", "layers": "[2,1]", "use_cache": "no", "other_models": "a/b, c/d"}


def measure(folder, compute):
    base, on_cpu = str(folder / "model"), {"device": "cpu", "dtype": "float32"}
    model = engine.load_model(base, **on_cpu)
    prompt, donor = engine.encode(model, "Ann has tea"), engine.encode(model, "Bob has milk")
    (scores,) = engine.score(model, [engine.Run(prompt, [engine.Patch(0, -1, donor)])], ["a", "b"])
    (trace,) = engine.trace(model, [prompt], layers=[0], positions=[[-1]], max_new_tokens=3)
    asked = [Request(0, "Pick", options=("J", "F")), Request(0, "Say", temperature=1.0, seed=3)]
    picked, said = LocalBackend(model).ask(asked)
    return {
        "scores": dict(scores.logp),
        "generated": engine.generate(model, [prompt], max_new_tokens=3),
        "residuals": trace.residuals.flatten().tolist(),
        "replies": [picked.logp, said.text],
        "tensors": cache.tensors(cache.key_of("sample"), compute)["values"].tolist(),
        "adapter": tuning.tune(base, [[("Ann has", "tea")]], seed=0, **on_cpu).name,
        "model": checkpoints.tune_fully(base, [[("Ann has", "tea")]], **on_cpu).name,
    }


def sweep_jobs(root):
    return grid.plan(runner.find(["01c"]), SWEEP | {"out_dir": str(root)}, ["a/m"], ["1"])[1]
