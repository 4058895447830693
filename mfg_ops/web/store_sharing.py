"""One store connection for all the queries of a page, because connecting takes longer than most of them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from mfg_ops.context import PlantContext
from mfg_ops.store.database import Database


@dataclass(frozen=True, kw_only=True)
class _ConnectedPlant(PlantContext):
    store: Database

    def open_store(self) -> AbstractContextManager[Database]:
        return nullcontext(self.store)


@contextmanager
def share_store_connection(plant: PlantContext) -> Iterator[PlantContext]:
    """Yield a plant whose `open_store` reuses one connection. Use it only to read: a lock would outlive its service."""
    with plant.open_store() as store:
        yield _ConnectedPlant(**vars(plant), store=store)
