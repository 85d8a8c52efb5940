"""Memory estimates and checks for finite-element solutions."""

from ..._utils.memory import check_memory, get_available_memory

# A little above the peaks that pipelines/benchmarks/fem_speed.py measures, by number of corners.
_BYTES_PER_NODE = {4: 1500, 8: 1900}
_BYTES_PER_NODE_AND_CORE = 700
# The gain, and the copies that a forward solution makes of it.
_BYTES_PER_GAIN = 3 * 3 * 8
_BYTES_PER_TENSOR = 450


def estimate_memory(
    n_nodes: int, n_corners: int, n_cores: int = 1, n_gains: int = 0, n_tensors: int = 0
) -> int:
    """Return the peak memory in bytes. ``n_gains`` is channels times locations."""
    per_node = _BYTES_PER_NODE[n_corners] + n_cores * _BYTES_PER_NODE_AND_CORE
    return n_nodes * per_node + n_gains * _BYTES_PER_GAIN + n_tensors * _BYTES_PER_TENSOR


def check_mesh_size(n_nodes: int, n_corners: int, n_gains: int = 0, n_tensors: int = 0) -> None:
    """Raise `MemoryError` if the mesh is too large to solve even with one thread."""
    check_memory(
        estimate_memory(n_nodes, n_corners, 1, n_gains, n_tensors),
        f"Solving a mesh of {n_nodes:,} nodes",
        "use a coarser mesh (for a volume, a larger step)" + " or fewer locations" * bool(n_gains),
    )


def compute_max_jobs(n_nodes: int, n_corners: int, n_gains: int, n_tensors: int) -> int:
    """Return the number of concurrent solves that fit in the available memory."""
    spare = get_available_memory() - estimate_memory(n_nodes, n_corners, 0, n_gains, n_tensors)
    return max(spare // (n_nodes * _BYTES_PER_NODE_AND_CORE), 1)
