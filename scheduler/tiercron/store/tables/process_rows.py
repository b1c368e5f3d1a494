"""What processes that share a database know of each other."""

from tiercron.store.tables.row import Row


class Owner(Row, table="owners"):
    """A living process. What it has claimed is its own until the lease runs out."""

    id: str
    daemon: bool
    host: str
    pid: int
    labels: str
    """Separated by spaces, as are `fingerprints`."""
    fingerprints: str
    started_at: float
    lease_until: float
