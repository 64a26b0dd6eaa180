"""Fit a scaler in one pass over a PyTorch DataLoader, then apply it in the loader's workers.

Needs PyTorch, and scikit-learn for its handwritten digits.
"""

import functools

import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset, default_collate

import fastnorm as fn


def scaled_batch(scale, samples):
    images, labels = default_collate(samples)
    return scale(images), labels


def main():
    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.images, dtype=torch.uint8), torch.tensor(digits.target)
    train = TensorDataset(images[:1400], labels[:1400])

    scale = fn.fit.standard((batch for batch, _ in DataLoader(train, 256)), axis=None)
    collate = functools.partial(scaled_batch, scale)
    loader = DataLoader(train, 32, shuffle=True, num_workers=2, collate_fn=collate)

    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for _ in range(3):
        for batch, targets in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), targets).backward()
            optimizer.step()

    right = model(scale(images[1400:])).argmax(dim=1) == labels[1400:]
    print(f"{scale}\nAccuracy on {len(right)} held-out digits: {right.float().mean():.0%}")
    assert right.float().mean() > 0.8


if __name__ == "__main__":
    main()
