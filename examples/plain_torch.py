#!/usr/bin/env python3
"""The OIM head in a plain PyTorch loop, on crops in DATA/train/PERSON/ and DATA/test/PERSON/.

Start it with python, or with torchrun for several processes.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.data import DataLoader, DistributedSampler
from torchvision import datasets, transforms

from sipn.ops import OIMHead


class ReID(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(  # yours goes here
            *(nn.Conv2d(3, 16, 3, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d((4, 1)), nn.Flatten()),
        )
        self.head = OIMHead(in_channels=32 * 4, embed_dim=64, standardize=True, scale=10)

    def forward(self, crops: Tensor, people: Tensor) -> Tensor:
        return self.head.loss(self.backbone(crops), people)["loss_oim"]

    def embed(self, crops: Tensor) -> Tensor:
        return self.head(self.backbone(crops))


def train(crops: datasets.ImageFolder, epochs: int, device: str) -> ReID:
    model = ReID().to(device)
    model.head.memory.reset(torch.tensor(crops.targets))  # a row of the table for each person
    step: nn.Module = model
    sampler: DistributedSampler = DistributedSampler(crops, num_replicas=1, rank=0)
    if dist.is_initialized():
        step, sampler = nn.parallel.DistributedDataParallel(model), DistributedSampler(crops)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        for images, people in DataLoader(crops, batch_size=16, sampler=sampler):
            optimizer.zero_grad()
            step(images.to(device), people.to(device)).backward()
            optimizer.step()
    return model.eval()


@torch.no_grad()
def top1(model: ReID, crops: datasets.ImageFolder, device: str) -> float:
    """Return the percentage of crops whose nearest other crop shows the same person."""
    batches = DataLoader(crops, batch_size=64)
    embeddings = torch.cat([model.embed(images.to(device)).cpu() for images, _ in batches])
    nearest = (embeddings @ embeddings.T).fill_diagonal_(-2).argmax(dim=1)
    people = torch.tensor(crops.targets)
    return 100 * (people[nearest] == people).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if "RANK" in os.environ:
        dist.init_process_group("gloo" if device == "cpu" else "nccl")
    torch.manual_seed(0)
    load = transforms.Compose([transforms.Resize((64, 32)), transforms.ToTensor()])
    model = train(datasets.ImageFolder(args.data / "train", load), args.epochs, device)
    print(f"top-1: {top1(model, datasets.ImageFolder(args.data / 'test', load), device):.1f}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
