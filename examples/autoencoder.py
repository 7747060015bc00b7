"""Train an autoencoder with a categorical code on scikit-learn's digits, once with each gradient estimator.

The loss is the negative evidence lower bound. It is reported on held-out images with truly discrete codes, which is
where a relaxation's bias shows. The digits are by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository).
"""

import argparse
import math

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader

import gumbelmax as gm

VARIABLES, CLASSES, DRAWS = 4, 8, 4


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, VARIABLES * CLASSES))
        self.decoder = nn.Sequential(nn.Linear(VARIABLES * CLASSES, 128), nn.ReLU(), nn.Linear(128, 64))

    def reconstruction_loss(self, codes: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        pixels = self.decoder(codes.flatten(-2))
        return nn.functional.binary_cross_entropy_with_logits(pixels, images.expand_as(pixels), reduction="none").sum(
            -1
        )

    def forward(self, images: torch.Tensor, estimator: str, tau: float = 1.0) -> torch.Tensor:
        log_probs = self.encoder(images).unflatten(-1, (VARIABLES, CLASSES)).log_softmax(-1)
        divergence = (log_probs.exp() * (log_probs + math.log(CLASSES))).sum((1, 2)).mean()
        repeated = log_probs.expand(DRAWS, -1, -1, -1)
        if estimator in ("soft", "straight-through"):
            codes = gm.torch.gumbel_softmax(repeated, tau, hard=estimator == "straight-through")
            return self.reconstruction_loss(codes, images).mean() + divergence
        replace = estimator == "leave-one-out"
        classes = gm.sample(logits=repeated.detach()) if replace else distinct_codes(log_probs.detach())
        codes = nn.functional.one_hot(classes, CLASSES).float()
        losses, of_codes = self.reconstruction_loss(codes, images), (codes * log_probs).sum((-1, -2))
        return gm.torch.score_function_loss(losses, of_codes, replace=replace, dim=0) + divergence


def distinct_codes(log_probs: torch.Tensor) -> torch.Tensor:
    """Draw whole codes without replacement, from the joint law of the variables."""
    joint = log_probs[:, 0]
    for variable in range(1, VARIABLES):
        joint = (joint[:, :, None] + log_probs[:, None, variable]).flatten(1)
    return torch.stack(torch.unravel_index(gm.sample(logits=joint, k=DRAWS).T, (CLASSES,) * VARIABLES), -1)


def train(estimator: str, images: torch.Tensor, epochs: int) -> Autoencoder:
    model = Autoencoder()
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for epoch in range(epochs):
        for batch in DataLoader(images, 100, shuffle=True):
            optimiser.zero_grad()
            model(batch, estimator, tau=0.5 ** (2 * epoch / epochs)).backward()  # tau falls from 1 towards 1/4
            optimiser.step()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=60)
    epochs = parser.parse_args().epochs
    images = torch.tensor(load_digits().data > 7, dtype=torch.float32)
    training, held_out = images[:1500], images[1500:]
    no_code = nn.functional.binary_cross_entropy(((training.sum(0) + 1) / 1502).expand_as(held_out), held_out) * 64
    print(f"| estimator | held-out loss, in nats |\n|---|---|\n| no code | {no_code:.1f} |")
    for estimator in "soft", "straight-through", "leave-one-out", "unordered set":
        torch.manual_seed(0)
        model = train(estimator, training, epochs)
        with torch.no_grad():
            print(f"| {estimator} | {model(held_out, 'straight-through'):.1f} |", flush=True)


if __name__ == "__main__":
    main()
