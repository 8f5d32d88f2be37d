"""DRA objects as users write them, for the fast tests and the end-to-end ones."""

API = "resource.k8s.io/v1"


def devices(device_class="gpu"):
    return f"{device_class}.deviceclass.resource.k8s.io/devices"


def exactly(count=1, device_class="gpu", name="r", **fields):
    amount = {"count": count} if count else {}
    return {"name": name, "exactly": {"deviceClassName": device_class, **amount, **fields}}


def first_available(*choices, name="r"):
    """Each choice is a count and a class. They are named c0, c1 and so on."""
    listed = [{"name": f"c{i}", "count": count, "deviceClassName": each} for i, (count, each) in enumerate(choices)]
    return {"name": name, "firstAvailable": listed}


def claim(name, *requests):
    spec = {"devices": {"requests": list(requests)}}
    return {"apiVersion": API, "kind": "ResourceClaim", "metadata": {"name": name}, "spec": spec}


def claim_template(name, *requests):
    made = claim(name, *requests)
    return made | {"kind": "ResourceClaimTemplate", "spec": {"spec": made["spec"]}}


def device_class(name="gpu", **spec):
    return {"apiVersion": API, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def naming(*claims):
    """Fields of a pod's spec."""
    return {"resourceClaims": [{"name": f"n{i}", "resourceClaimName": name} for i, name in enumerate(claims)]}


def from_template(name):
    return {"resourceClaims": [{"name": "own", "resourceClaimTemplateName": name}]}
