"""Checks that new pods get the gate, and that only a release can remove the gate."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from cryptography.exceptions import InvalidSignature
from cryptography.x509 import Certificate, load_pem_x509_certificates

from gatekeeper import names
from gatekeeper.cli import trial
from gatekeeper.cli.doctor import shapes
from gatekeeper.cli.doctor.facts import ADMISSION, Facts
from gatekeeper.cli.doctor.report import REINSTALL, Finding, Findings, Status, fault, ok, some, warning
from gatekeeper.cli.reader import Reader
from gatekeeper.kube import wire
from gatekeeper.kube.discovery import served_path
from gatekeeper.kube.errors import ApiError
from gatekeeper.kube.listing import Listing
from gatekeeper.sources import bypasses
from gatekeeper.webhook import x509

#: A certificate with less time left than this gets a warning. The Prometheus alert has this threshold too.
EXPIRING = timedelta(days=14)
#: Each ValidatingAdmissionPolicy: its binding's action, and what happens without it.
POLICIES = {
    names.PRODUCT: ("Deny", "whoever may edit a pod can remove its gate"),
    f"{names.PRODUCT}-queues": ("Deny", "a queue with a bad amount is accepted, and then invalid"),
    f"{names.PRODUCT}-owners": ("Deny", "a pod can escape its default queue by naming a DaemonSet as its owner"),
    f"{names.PRODUCT}-node-names": ("Deny", "a pod can skip the gate by naming its node"),
    f"{names.PRODUCT}-daemonsets": ("Deny", "a tenant's DaemonSet can pass any max"),
    f"{names.PRODUCT}-placeholders": ("Deny", "a pod can escape its charge by posing as a YuniKorn placeholder"),
    f"{names.PRODUCT}-bypass": ("Deny", "whoever may label a namespace can let its pods skip the gate"),
    f"{names.PRODUCT}-controller": ("Deny", "the controller's account can change any pod's image"),
    f"{names.PRODUCT}-suspensions": ("Deny", "the controller's account can change any Job"),
    f"{names.PRODUCT}-start-times": ("Deny", "the controller's account can change any Job's status"),
    f"{names.PRODUCT}-ca-bundle": ("Deny", "the controller's account can point its webhook at any object"),
    f"{names.PRODUCT}-priority": ("Deny", "anyone can move their work to the front of a queue"),
    f"{names.PRODUCT}-queue-owners": ("Deny", "the groups in queueOwners can write every queue"),
    f"{names.PRODUCT}-workloads": ("Warn", "nobody is told of a key that does not reach a workload's pods"),
}
_FOR_YUNIKORN = {
    names.PRODUCT,
    *(f"{names.PRODUCT}-{each}" for each in ("placeholders", "bypass", "controller", "ca-bundle")),
}
#: Each MutatingAdmissionPolicy besides the gate's own, and what happens without it.
_MUTATIONS = {
    f"{names.PRODUCT}-jobs": "a Job's own queue is ignored",
    f"{names.PRODUCT}-training-jobs": "an MPIJob's workers keep their quota after it has ended",
}
_ROUTE = (
    "If the checks above pass, the API server cannot reach the replicas: open ports.webhook to it, set hostNetwork, "
    "or use gating: Policy."
)


async def policies(facts: Facts) -> Findings:
    expected = set(_FOR_YUNIKORN if (await facts.settings).yunikorn_namespace else POLICIES)
    if not (await facts.settings).delegated:
        expected.discard(f"{names.PRODUCT}-queue-owners")
    deployment = await facts.deployment
    if not await facts.webhooks or (deployment and deployment.flag("--external-certificate") is not None):
        expected.remove(f"{names.PRODUCT}-ca-bundle")
    for name in sorted(expected):
        action, consequence = POLICIES[name]
        policy = await facts.client.find(f"/apis/{ADMISSION}/v1/validatingadmissionpolicies/{name}", wire.Object)
        path = f"/apis/{ADMISSION}/v1/validatingadmissionpolicybindings/{name}"
        binding = await facts.client.find(path, shapes.PolicyBinding)
        if not (policy and binding and action in binding.spec.validation_actions):
            lack = f"has no binding with the action {action}" if policy else "is missing"
            message = f"The ValidatingAdmissionPolicy {name} {lack}, so {consequence}."
            yield (fault if action == "Deny" else warning)(message, REINSTALL)
    yield ok("The admission policies are bound.")


async def objects(facts: Facts) -> Findings:
    for namespace in await _bypassed(facts):
        message = f"Namespace {namespace} is bypassed, so no max holds back its new pods."
        yield warning(message, f"Once the controller runs: gatekeeper bypass -n {namespace} --off")
    webhooks, ours, by_policy = await facts.webhooks, await facts.webhook_name, await _has_policy(facts, names.PRODUCT)
    deployment = await facts.deployment
    served = None if deployment and deployment.flag("--gating") == "Policy" else ours
    for name in webhooks.keys() - {served}:
        message = (
            f"The MutatingWebhookConfiguration {name} is left from another mode, and the controller does not keep it."
        )
        yield fault(message, f"kubectl delete mutatingwebhookconfiguration {name}")
    if not by_policy and served not in webhooks:
        missing = "Neither our webhook configuration nor our MutatingAdmissionPolicy with its binding exists"
        yield fault(f"{missing}, so no pod is gated.", REINSTALL)
    elif by_policy and served in webhooks:
        remedy = "Finish the switch, as docs/guides/gating.md says."
        yield warning("Both the webhook and the policy are installed.", remedy)
    if by_policy and not (await facts.settings).yunikorn_namespace:
        for name, consequence in _MUTATIONS.items():
            if not await _has_policy(facts, name):
                message = f"The MutatingAdmissionPolicy {name} or its binding is missing, so {consequence}."
                yield fault(message, REINSTALL)
    yield ok(f"New pods are gated by {'a MutatingAdmissionPolicy' if by_policy else 'the webhook'}.")


async def _bypassed(facts: Facts) -> list[str]:
    """The bypassed namespaces. A user who may not list namespaces is told so by the checks of the queues."""
    labelled = {"labelSelector": f"{names.BYPASS}={bypasses.ON}"}
    with Reader(facts.client).if_allowed():
        return [it.metadata.name async for it in Listing(facts.client, "/api/v1/namespaces", wire.Object, labelled)]
    return []


async def _has_policy(facts: Facts, name: str) -> bool:
    for plural in ("mutatingadmissionpolicies", "mutatingadmissionpolicybindings"):
        path = await served_path(facts.client, ADMISSION, plural)
        if path is None or await facts.client.find(f"{path}/{name}", wire.Object) is None:
            return False
    return True


async def certificate(facts: Facts) -> Findings:
    configuration = (await facts.webhooks).get(await facts.webhook_name)
    home, now = await facts.home, datetime.now(UTC)
    secret = await facts.client.find(f"/api/v1/namespaces/{home}/secrets/{names.CERTIFICATE_SECRET}", shapes.Secret)
    renew = (
        "A running replica sees to that, and its log says what stops it. With certManager.enabled, cert-manager does."
    )
    if (served := x509.usable(secret.data if secret else {}, f"{names.SERVICE}.{home}.svc", now)) is None:
        yield fault(f"The Secret {home}/{names.CERTIFICATE_SECRET} has no current certificate.", renew)
        return
    entries = configuration.webhooks if configuration else []
    if distrusting := [each.name for each in entries if not _trusts(each.client_config.ca_bundle, served)]:
        message = f"The caBundle of {some(distrusting)} does not vouch for the certificate."
        yield fault(message, f"{renew} No deployment tool may revert caBundle.")
    lasts = f"The certificate lasts until {served.not_valid_after_utc:%Y-%m-%d}."
    yield warning(lasts, f"Renew it. {renew}") if served.not_valid_after_utc - now < EXPIRING else ok(lasts)


def _trusts(bundle: bytes, served: Certificate) -> bool:
    with suppress(ValueError):
        for authority in load_pem_x509_certificates(bundle):
            with suppress(ValueError, TypeError, InvalidSignature):
                served.verify_directly_issued_by(authority)
                return True
    return False


async def dry_run(facts: Facts) -> Findings:
    exempt, usual = await facts.exempt, facts.client.namespace
    namespace = facts.namespace or (usual if usual and usual not in exempt else "default")
    if namespace in exempt:
        yield Finding(Status.SKIPPED, f"Pods in namespace {namespace} are never gated.", "Name another with -n.")
        return
    if namespace in await _bypassed(facts):
        yield Finding(Status.SKIPPED, f"Namespace {namespace} is bypassed.", "Name another with -n.")
        return
    try:
        is_gated = await trial.gets_the_gate(facts.client, namespace)
    except ApiError as error:
        if trial.is_ours(str(error)):
            meanwhile = "Meanwhile, gatekeeper bypass -n NAMESPACE lets an urgent namespace's pods in."
            remedy = f"{_ROUTE} {meanwhile}" if trial.is_outage(str(error)) else REINSTALL
            yield fault(f"A pod of a queue cannot be created in namespace {namespace}: {error}", remedy)
        elif error.transient or " cannot create resource " in str(error):
            raise
        else:
            yield Finding(
                Status.SKIPPED, f"The trial pod was refused, but not by us: {error}", "Name another namespace with -n."
            )
        return
    if is_gated:
        yield ok(f"A pod of a queue in namespace {namespace} gets the gate.")
    else:
        remedy = "If the checks above pass, a selector leaves the namespace out, or another webhook drops gates."
        if (await facts.settings).yunikorn_namespace:
            # In front of YuniKorn, the webhook fails open.
            remedy = _ROUTE
        yield fault(f"A pod of a queue in namespace {namespace} gets no gate.", remedy)
