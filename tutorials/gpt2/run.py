"""GPT-2 with fused tilepy kernels: layer norm, GELU, attention and cross-entropy, forward and backward.

    pip install torch transformers
    python run.py generate    # the real distilgpt2 on the CPU: the same logits and text as Hugging Face's own layers
    python run.py train       # from random weights, on the GPU if there is one: the loss follows eager PyTorch's

kernels.py has the kernels, and layers.py joins them to the model.
"""

import argparse
import copy

import layers
import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

import tilepy


def require(holds, claim):
    if not holds:
        raise SystemExit(f"wrong: {claim}")
    print(claim)


@torch.no_grad()
def generate(args):
    tokenizer, eager = AutoTokenizer.from_pretrained(args.model), GPT2LMHeadModel.from_pretrained(args.model)
    prompt = tokenizer(args.prompt, return_tensors="pt")
    want = eager.generate(**prompt, max_new_tokens=args.steps, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    fused = layers.swap(copy.deepcopy(eager))
    error = (fused(want).logits - eager(want).logits).abs().max().item()
    require(error < 1e-3, f"the logits match, to {error:.0e}")
    got = layers.generate(fused, prompt.input_ids[0], want.shape[1] - prompt.input_ids.shape[1])
    require(torch.equal(got, want[0]), f"the text is the same: {tokenizer.decode(got)!r}")


def random_model(device):
    """All of GPT-2 on a GPU, and a small one elsewhere. Without dropout, two copies can be compared step by step."""
    sizes = {} if device == "cuda" else {"n_layer": 2, "n_embd": 96, "n_head": 3, "vocab_size": 5003}
    torch.manual_seed(0)
    config = GPT2Config(attn_pdrop=0, resid_pdrop=0, embd_pdrop=0, bos_token_id=0, eos_token_id=0, **sizes)
    with torch.device(device):
        model = GPT2LMHeadModel(config).train()
    model.loss_type = "ForCausalLM"
    return model


def batches(count, device):
    """Text that can be learnt: counting, modulo 500, from random starts."""
    batch, length = (8, 1024) if device == "cuda" else (3, 80)
    return (torch.randint(500, (count, batch, 1), device=device) + torch.arange(length, device=device)) % 500


def trainer(model):
    """A function that takes one step on a batch, and returns its loss."""
    device = model.device.type
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4 if device == "cuda" else 1e-3, fused=True)

    def step(tokens):
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def train(args):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    eager = random_model(device)
    steps = trainer(layers.swap(copy.deepcopy(eager))), trainer(eager)
    losses = torch.tensor([[step(tokens).item() for step in steps] for tokens in batches(args.steps, device)])
    for number in sorted({*range(0, args.steps, 10), args.steps - 1}):
        print(f"step {number:3}  tilepy {losses[number, 0]:.4f}  eager {losses[number, 1]:.4f}")
    gap = ((losses[:, 0] - losses[:, 1]).abs().max() / losses[0, 1]).item()
    require(gap < (1e-2 if device == "cuda" else 1e-4), f"the loss follows PyTorch's, to {gap:.0e} of the first")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lesson", choices=["generate", "train"])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 on the Hugging Face hub, or a folder")
    parser.add_argument("--prompt", default="Once upon a time, in a small village by the sea, there lived")
    parser.add_argument("--steps", type=int, default=50, help="tokens to generate, or training steps")
    arguments = parser.parse_args()
    {"generate": generate, "train": train}[arguments.lesson](arguments)
    print(f"tilepy launched {tilepy.stats()['launches']} kernels")
