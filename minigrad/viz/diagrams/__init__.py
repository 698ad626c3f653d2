"""Pictures of the course's ideas. They explain; the rest of `viz` draws measurements.

Each function returns a figure, as in `viz.diagrams.name()`.
"""

from minigrad.viz.diagrams.buffers import fragmentation, in_place, offloading, shared_buffer
from minigrad.viz.diagrams.capstone import language_model, three_tools
from minigrad.viz.diagrams.chains import (
    first_checkpoint,
    halving,
    opposite_orders,
    slots,
    truncation,
)
from minigrad.viz.diagrams.dispatch import dispatch_mode
from minigrad.viz.diagrams.labs import clipping, two_calls, uneven_windows
from minigrad.viz.diagrams.large_models import attention_tiles, low_rank, zero_stages
from minigrad.viz.diagrams.planning import idle_value, mutations, skip_connection, unet
from minigrad.viz.diagrams.precision import float_bits, mixed_precision
from minigrad.viz.diagrams.training import (
    accumulation_window,
    batch_statistics,
    checkpoint_moments,
    gradient_flow,
    host_and_gpu,
    stored_activations,
    training_loop,
)
from minigrad.viz.diagrams.workers import data_parallelism, pipeline_stages, ring

__all__ = sorted(name for name, value in vars().items() if callable(value))
