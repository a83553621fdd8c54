import pytest

from tests.service.harness import Node, Redis, new_key
from tests.service.parts import Parts


@pytest.fixture(scope="session")
def key(tmp_path_factory):
    return new_key(tmp_path_factory.mktemp("key"))


@pytest.fixture(scope="session")
def service(tmp_path_factory, key):
    """One embedded service for the tests that break nothing."""
    node = Node(tmp_path_factory.mktemp("service") / "data", "--key", key, "--max-upload", "4M")
    try:
        yield node.ready()
    finally:
        node.stop()


@pytest.fixture
def start(tmp_path):
    """Starts nodes on one fresh store."""
    nodes = []

    def start(*arguments, **options):
        nodes.append(Node(tmp_path / "data", *arguments, **options))
        return nodes[-1]

    yield start
    for node in nodes:
        node.stop()
        print(node.log)


@pytest.fixture
def parts(tmp_path):
    return Parts(tmp_path / "data")


@pytest.fixture(params=["embedded", "redis"])
def redis_url(request):
    """Runs a test on each kind of queue. None stands for the embedded one."""
    return request.getfixturevalue("queue").url if request.param == "redis" else None


@pytest.fixture
def queue(tmp_path):
    server = Redis(tmp_path / "redis")
    yield server
    server.stop()
