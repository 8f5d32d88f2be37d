"""The names that users and manifests rely on. None of them may change."""

PRODUCT = "quota-gatekeeper"
GROUP = "quota-gatekeeper.io"

GATE = f"{GROUP}/quota"

QUEUE = f"{GROUP}/queue"
DEFAULT_QUEUE = f"{GROUP}/default-queue"
APPLICATION = f"{GROUP}/application"
APPLICATION_LABEL = f"{GROUP}/application-label"
GANG = f"{GROUP}/gang"
GANG_SIZE = f"{GROUP}/gang-size"
GANG_RESERVE = f"{GROUP}/gang-reserve"
INDEX_NODE_LABELS = f"{GROUP}/index-node-labels"
FLAVOR = f"{GROUP}/flavor"
USER = f"{GROUP}/user"
ADMITTED_AT = f"{GROUP}/admitted-at"
TAKEOVER = f"{GROUP}/takeover"

SERVICE = PRODUCT
LEASE = PRODUCT
CERTIFICATE_SECRET = f"{PRODUCT}-tls"
WEBHOOK_CONFIGURATION = PRODUCT
# The API server calls webhook configurations in name order, and YuniKorn's sets `schedulerName`.
YUNIKORN_WEBHOOK_CONFIGURATION = f"zz-{PRODUCT}"
