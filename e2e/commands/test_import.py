from tests.importing.commands import GPU, cluster_queue, group, imported, resource_quota
from tests.importing.test_input import SAMPLES


async def test_the_api_server_takes_what_is_imported(installed, kubectl):
    gpus = cluster_queue("y", group(plain={"cpu": "9E"}), group(l4={GPU: 1}, h100={GPU: 0}), namespaceSelector=None)
    result = imported(*SAMPLES, gpus, resource_quota("n", {"memory": "0.1Gi", "limits.cpu": 1}))
    done = await kubectl("apply", "--dry-run=server", "--output=name", "-f", "-", stdin=result.text)
    assert [line.partition("/")[2] for line in done.stdout.split()] == [*result.flavors, *result.queues]
