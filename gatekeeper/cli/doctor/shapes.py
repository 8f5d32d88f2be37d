"""The fields that the checks read, of objects that the controller has no use for."""

from msgspec import field

from gatekeeper.kube import wire
from gatekeeper.kube.wire import Wire


class Named(Wire):
    """A reference to an object."""

    name: str = ""
    namespace: str = ""
    uid: str = ""


class RoleBinding(Wire):
    subjects: list[Named] = []


class Condition(wire.Condition):
    message: str = ""


class _Container(Wire):
    name: str = ""
    args: list[str] = []


class _PodSpec(Wire):
    containers: list[_Container] = []


class _Template(Wire):
    spec: _PodSpec


class _DeploymentSpec(Wire):
    template: _Template
    replicas: int = 1


class _DeploymentStatus(Wire):
    ready_replicas: int = 0
    conditions: list[Condition] = []


class Deployment(Wire):
    spec: _DeploymentSpec
    status: _DeploymentStatus = field(default_factory=_DeploymentStatus)

    def flag(self, name: str) -> str | None:
        """A flag's last value, read from the chart's `--flag=value` form. Empty for a flag that takes no value."""
        flags = (each.partition("=") for container in self.spec.template.spec.containers for each in container.args)
        return {flag: value for flag, _, value in flags}.get(name)


class _State(Wire):
    reason: str = ""


class _ContainerStatus(Wire):
    state: dict[str, _State] = {}
    last_state: dict[str, _State] = {}


class _PodStatus(Wire):
    conditions: list[Condition] = []
    container_statuses: list[_ContainerStatus] = []


class Replica(Wire):
    """A pod of the controller's Deployment."""

    status: _PodStatus = field(default_factory=_PodStatus)


class _ClientConfig(Wire):
    ca_bundle: bytes = b""


class _Webhook(Wire):
    name: str
    client_config: _ClientConfig


class WebhookConfiguration(Wire):
    webhooks: list[_Webhook] = []


class _BindingSpec(Wire):
    validation_actions: list[str] = []


class PolicyBinding(Wire):
    spec: _BindingSpec = field(default_factory=_BindingSpec)


class Secret(Wire):
    data: dict[str, bytes] = {}


class Event(Wire):
    involved_object: Named
    message: str = ""


class _Quota(Wire):
    hard: wire.Quantities = {}
    used: wire.Quantities = {}


class ResourceQuota(wire.Object):
    spec: _Quota = field(default_factory=_Quota)
    status: _Quota = field(default_factory=_Quota)
