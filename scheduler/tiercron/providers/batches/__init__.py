"""One seam over OpenAI's and Anthropic's batch APIs.

A batch's life: `line` for each request, `split`, then with `Batches` `upload`, `create`, `status`
until it has ended, `results` and `delete`. After a create that is `in_doubt`, or a crash, `find`.
"""

from tiercron.providers.batches.calls import Batches
from tiercron.providers.batches.lines import Line, limits, line, split
from tiercron.providers.batches.results import ResultsIncomplete
from tiercron.providers.batches.states import Batch, BatchState, in_doubt, queue_full

__all__ = [
    "Batch",
    "BatchState",
    "Batches",
    "Line",
    "ResultsIncomplete",
    "in_doubt",
    "limits",
    "line",
    "queue_full",
    "split",
]
