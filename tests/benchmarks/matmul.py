"""How much of the machine's rate at f32 matrix products a timed call reaches, counting only its linear layers."""

from functools import cache

from tests.benchmarks.harness import measure, timed


def counted(backend, function, *arguments, **keywords):
    """(seconds, [result, floating-point operations]) of a call on a local backend whose weights are loaded."""
    import torch

    network = getattr(backend, "module", None) or backend._model  # its name in the first release
    head, operations = network.get_output_embeddings(), []
    body = sum(one.weight.numel() for one in network.modules() if isinstance(one, torch.nn.Linear) and one is not head)
    network.get_input_embeddings().register_forward_pre_hook(
        lambda _, given: operations.append(given[0].numel() * body)
    )
    head.register_forward_pre_hook(lambda _, given: operations.append(given[0].numel() * head.out_features))
    seconds, result = timed(function, *arguments, **keywords)
    return seconds, [result, 2 * sum(operations)]


def best_rate():
    import torch

    a, b = torch.randn(2, 2048, 2048)
    ways = [lambda: a @ b.T]
    if torch.backends.mkldnn.is_available():
        ways.append(lambda: torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], ""))
    return 0, 2 * 2048**3 / min(timed(way)[0] for way in ways for _ in range(10))


@cache
def _peak():
    return measure(best_rate).answers


def share(operations, seconds):
    return f"{operations / seconds / _peak():.0%} of the matmul rate of {_peak() / 1e9:.0f} GFLOP/s"
