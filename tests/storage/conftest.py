from contextlib import AsyncExitStack

import pytest

from rankband.ledger.postgres.setup import open_postgres

from support.servers import PASSWORD, new_database


@pytest.fixture
async def opened():
    async with AsyncExitStack() as stack:

        async def opened(urls, password=PASSWORD, **options):
            ledger = await open_postgres(urls, password, **options)
            stack.push_async_callback(ledger.close)
            return ledger

        yield opened


@pytest.fixture
async def urls(servers):
    return [await new_database(await servers.shared("postgres", n)) for n in range(2)]
