"""Where a SparkApplication's pods may run, and the devices that they ask for."""

import pytest

from gatekeeper.core.model.records import Reason
from tests.sources.gangs.objects import minimum, reduce
from tests.sources.pipeline.claims import devices, exactly, from_template
from tests.sources.pipeline.cluster import Cluster

GPU, AMOUNT = "nvidia.com/gpu", "spark.executor.resource.gpu.amount"


def requiring(pool):
    terms = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]}]
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


def submit(c, spec, **driver):
    c.apply("SparkApplication", "pi", spec | {"executor": {"instances": 4} | spec.get("executor", {})})
    c.add("driver", labels={"sparkoperator.k8s.io/app-name": "pi", "spark-role": "driver"}, spec=driver)


@pytest.mark.parametrize(
    "spec",
    [
        {"executor": {"nodeSelector": {"pool": "spot"}}},
        {"executor": {"template": {"spec": {"nodeSelector": {"pool": "spot"}}}}},
        {"executor": {"template": {"spec": requiring("spot")}}},
        {"executor": requiring("spot") | {"template": {"spec": requiring("steady")}}},
        {"sparkConf": {"spark.kubernetes.node.selector.pool": "spot"}},
        {"nodeSelector": {"pool": "spot"}, "sparkConf": {"spark.kubernetes.node.selector.pool": "steady"}},
        {"nodeSelector": {"pool": "steady"}, "sparkConf": {"spark.kubernetes.executor.node.selector.pool": "spot"}},
    ],
)
def test_executors_are_reserved_for_in_the_flavor_that_they_select(spec):
    (c := Cluster()).flavors("pool", "steady", "spot", most={"spot": {"cpu": 4}})
    submit(c, spec, nodeSelector={"pool": "steady"})
    assert c.given() == {"driver": "steady"}
    c.add("other", spec={"nodeSelector": {"pool": "spot"}})
    assert c.why("other").reason == Reason.QUOTA_EXCEEDED


@pytest.mark.parametrize(
    "spec",
    [
        {"executor": {"gpu": {"name": GPU, "quantity": 1}}},
        {"sparkConf": {AMOUNT: "1", "spark.executor.resource.gpu.vendor": "nvidia.com"}},
        {"executor": {"template": {"spec": {"containers": [{"resources": {"limits": {GPU: 1}}}]}}}},
        {"executor": {"template": {"spec": from_template("t")}}},
    ],
)
def test_the_executors_gpus_are_in_the_minimum(spec):
    (c := Cluster()).queue("q", max={GPU: 1, devices(): 1})
    c.apply("ResourceClaimTemplate", "t", {"spec": {"devices": {"requests": [exactly()]}}})
    submit(c, spec)
    assert (c.why("driver").reason, c.why("driver").wanted) == (Reason.EXCEEDS_MAX, 4000)


def test_a_roles_tolerations_add_to_its_templates_and_a_gpu_with_no_name_is_ignored():
    executor = {"tolerations": [{"key": "b"}], "template": {"spec": {"tolerations": [{"key": "a"}]}}}
    _, role = minimum("SparkApplication", executor=executor | {"gpu": {"name": "", "quantity": 1}}).roles
    assert [each.key for each in role.tolerations] == ["a", "b"]


def test_a_gpu_with_no_vendor_names_the_missing_setting():
    assert "resource.gpu.vendor']: it is missing" in reduce("SparkApplication", sparkConf={AMOUNT: "1"}).text
