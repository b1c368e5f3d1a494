"""What processes that share a database know of each other."""

from tiercron.store.tables.declaring import Base, big, column, real


class Owner(Base):
    """A living process. What it has claimed is its own until the lease runs out."""

    __tablename__ = "owners"

    id: str = column(primary_key=True)
    daemon: bool
    host: str
    pid: int
    labels: str
    """Separated by spaces, as are `fingerprints`."""
    fingerprints: str
    started_at: float = real()
    lease_until: float = real()


class Revision(Base):
    """Counters that tell other processes to read something again."""

    __tablename__ = "revisions"

    name: str = column(primary_key=True)
    value: int = big()


class LastCommit(Base):
    """On PostgreSQL, the number of each writer's latest transaction, so that none is done twice."""

    __tablename__ = "last_commits"

    writer: str = column(primary_key=True)
    serial: int = big()
    at: float = real()
