"""Trains a GPT-2-sized transformer on random tokens, on a GPU. It knows nothing of rungauge."""

import argparse
import time

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

VOCABULARY, WIDTH, CONTEXT, WARM_UP = 50304, 768, 1024, 10


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.places = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, 0.0, "gelu", batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 12)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(CONTEXT))

    def forward(self, tokens):
        hidden = self.layers(self.tokens(tokens) + self.places, self.mask, is_causal=True)
        return hidden @ self.tokens.weight.T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=8)
    options = parser.parse_args()

    text = torch.randint(VOCABULARY, ((options.steps + WARM_UP) * options.batch, CONTEXT + 1))
    loader = DataLoader(TensorDataset(text), options.batch, num_workers=2, pin_memory=True)
    model = Transformer().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    for step, (batch,) in enumerate(loader):
        if step == WARM_UP:
            torch.cuda.synchronize()
            started = time.perf_counter()
        batch = batch.cuda(non_blocking=True)
        with torch.autocast("cuda", torch.bfloat16):
            loss = functional.cross_entropy(
                model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten()
            )
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    print(f"loss {loss.item():.3f} after {options.steps} steps in {seconds:.3f} s")


if __name__ == "__main__":
    main()
