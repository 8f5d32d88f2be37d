"""A suspension that gets no answer, and what its repeat may do."""

from unittest.mock import Mock

import pytest

from gatekeeper.controller.suspender import Suspender
from gatekeeper.kube.errors import ClusterError
from tests.sources.jobs.cluster import Cluster
from tests.sources.objects import decode
from tests.virtual_time import in_virtual_time


class Server:
    """Gives no answer to the first write to a Job. `meanwhile` is what happens before that write times out."""

    def __init__(self, cluster, meanwhile):
        self.cluster, self.meanwhile, self.writes = cluster, meanwhile, 0

    async def find(self, path, shape):
        return decode(self.cluster.objects["job"], shape)

    async def request(self, method, path, *arguments, **options):
        self.writes += path.endswith("/job")
        if self.writes == 1:
            self.meanwhile(self.cluster)
            raise ClusterError("timed out")


def is_lost(c):
    pass


def is_applied(c):
    c.edit("job", "true", suspend=True)


def is_applied_and_the_job_gets_its_turn(c):
    is_applied(c)
    assert c.end("pod") == "job"


@pytest.mark.parametrize(
    ("meanwhile", "writes"), [(is_lost, 2), (is_applied, 1), (is_applied_and_the_job_gets_its_turn, 1)]
)
@in_virtual_time
async def test_a_suspension_is_repeated_only_if_it_was_not_applied(meanwhile, writes):
    c = Cluster()
    c.job(), c.make("pod", "job")
    suspender = Suspender(server := Server(c, meanwhile), Mock(), c.jobs, Mock())
    assert (await suspender.stop_job("job"), server.writes) == (None, writes)
