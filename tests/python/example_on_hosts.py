"""Runs the example on one host and on two, and compares its losses with those of one process.

It takes the Python that has PyTorch, and the model's folder.
"""

import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "hosts"))
from lab import Lab, isolate

EXAMPLE = Path(__file__).parent.parent.parent / "ccl-python/examples/finetune.py"
STEPS, SECONDS = 4, 600


def losses(lab: Lab, hosts: int, ranks: int, *arguments: str | Path) -> list[float]:
    python, model = sys.argv[1:]
    torchrun = [python, "-m", "torch.distributed.run", f"--nnodes={hosts}", f"--nproc-per-node={ranks}"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=host0:29400"]
    example = [EXAMPLE, f"--model={model}", f"--steps={STEPS}", "--length=32", *arguments]
    jobs = [host.start(*torchrun, *example, env={"OMP_NUM_THREADS": 1}) for host in lab.hosts[:hosts]]
    output = "".join(job.finish(SECONDS).success() for job in jobs)
    found = [float(loss) for loss in re.findall(r"step \d+: loss (\S+)", output)]
    print(f"{hosts} x {ranks} ranks", *arguments, found, flush=True)
    assert len(found) == STEPS, output
    return found


def main() -> None:
    isolate()
    with Lab(hosts=2) as lab:
        alone = losses(lab, 1, 1, "--backend=gloo")
        saved = lab.folder / "saved"
        for parallel in ("--parallel=ddp", "--parallel=fsdp2"):
            for hosts in (1, 2):
                found = losses(lab, hosts, 2 // hosts, parallel, "--save", saved)
                assert all(abs(own - other) < 1e-3 for own, other in zip(found, alone))
        assert lab.hosts[1].bytes_sent() > 1 << 30, "the gradients did not cross the network"
        assert losses(lab, 1, 1, "--model", saved)[0] < alone[0] - 0.1, "the saved model has learnt nothing"


if __name__ == "__main__":
    main()
