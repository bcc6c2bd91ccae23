"""Long-context benchmarks from a user's own documents: build one, test a model on it, and draw the result."""

from toolkit.tail.benchmark import Benchmark
from toolkit.tail.breakdown import TailBreakdown
from toolkit.tail.building import build
from toolkit.tail.comparing import TailComparison, compare, heatmap, line_plot
from toolkit.tail.result import TailRun
from toolkit.tail.testing import test

__all__ = [
    "Benchmark",
    "TailBreakdown",
    "TailComparison",
    "TailRun",
    "build",
    "compare",
    "heatmap",
    "line_plot",
    "test",
]
