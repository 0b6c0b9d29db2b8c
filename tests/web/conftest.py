import pytest

from support.browser import running_firefox, visiting


@pytest.fixture(scope="module")
def firefox():
    with running_firefox() as browser:
        yield browser


@pytest.fixture
async def page(firefox, shared_site):
    async with visiting(firefox, shared_site) as page:
        yield page
