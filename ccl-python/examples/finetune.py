"""Fine-tunes distilgpt2 on CPUs, with DDP or FSDP2. It needs `pip install transformers`.

    torchrun --standalone --nproc-per-node=2 finetune.py --parallel fsdp2

On two hosts, run this on each:

    torchrun --nnodes=2 --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=HOST0:29400 finetune.py

The ranks share each batch, so the losses are those of one process, whatever their number.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parallel", choices=["ddp", "fsdp2"], default="ddp")
    parser.add_argument("--backend", default="ccl")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2, by name or as a folder")
    parser.add_argument(
        "--text", type=Path, help="a file to learn from (default: Python's language reference)"
    )
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=4, help="sequences in a step, over all ranks")
    parser.add_argument("--length", type=int, default=64, help="tokens in a sequence")
    parser.add_argument("--save", type=Path, help="a folder for the result, on the host of rank 0")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    dist.init_process_group(arguments.backend)
    rank, size = dist.get_rank(), dist.get_world_size()
    if arguments.batch % size:
        raise SystemExit(f"--batch is {arguments.batch}, which {size} ranks cannot share evenly")

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    text = arguments.text.read_text("utf-8-sig") if arguments.text else "\n".join(topics.values())
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    if len(tokens) < arguments.length:
        raise SystemExit(f"the text has {len(tokens)} tokens, but --length is {arguments.length}")
    sequences = tokens.unfold(0, arguments.length, arguments.length)

    # It stays in evaluation mode, since dropout would differ between ranks.
    model = pretrained = AutoModelForCausalLM.from_pretrained(arguments.model)
    if arguments.parallel == "ddp":
        model = DistributedDataParallel(model)
    else:
        mesh = init_device_mesh("cpu", (size,))
        for module in (*model.transformer.h, model):
            fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    sampler = torch.Generator().manual_seed(0)
    for step in range(arguments.steps):
        batch = sequences[
            torch.randint(len(sequences), (arguments.batch,), generator=sampler).chunk(size)[rank]
        ]
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        dist.all_reduce(total := loss.detach())
        if rank == 0:
            print(f"step {step}: loss {total / size:.4f}", flush=True)

    if arguments.save:
        weights = get_model_state_dict(
            model, options=StateDictOptions(full_state_dict=True, cpu_offload=True)
        )
        if rank == 0:
            pretrained.save_pretrained(arguments.save, state_dict=weights)
            tokenizer.save_pretrained(arguments.save)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
