"""How far a quantised model's predictions are from those of the bf16 model, over one text."""

from torch import Tensor, nn


def predictions(model: nn.Module, tokens: Tensor) -> Tensor:
    """For each token but the first, the logarithms of the probabilities that the model gives from those before it."""
    return model(tokens[None, :-1], use_cache=False).logits[0].float().log_softmax(-1)


def perplexity(predicted: Tensor, tokens: Tensor) -> float:
    return predicted.gather(1, tokens[1:, None]).mean().neg().exp().item()


def mean_kl(exact: Tensor, predicted: Tensor) -> float:
    """The Kullback-Leibler divergence KL(exact || predicted), in nats a token."""
    return (exact.exp() * (exact - predicted)).sum(-1).mean().item()


def agreement(exact: Tensor, predicted: Tensor) -> float:
    """The fraction of positions at which both find the same token likeliest."""
    return (exact.argmax(-1) == predicted.argmax(-1)).float().mean().item()
