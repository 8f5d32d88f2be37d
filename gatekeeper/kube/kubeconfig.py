"""Loads kubeconfig files, merged and checked by client-go's rules, so that we use kubectl's cluster and user."""

import base64
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec
import yaml
from msgspec import field

from gatekeeper.kube.errors import ClusterError

T = TypeVar("T")


class _Settings(msgspec.Struct, rename="kebab"):
    """Part of a kubeconfig. Unknown keys are ignored, as client-go ignores them: RKE1 writes `api-version`."""

    def _at_most_one(self, *names: str) -> None:
        if len(given := [name for name in names if getattr(self, name.replace("-", "_"))]) > 1:
            raise ValueError(f"it has {' and '.join(given)}, and only one is allowed")


class Extension(msgspec.Struct):
    name: str = ""
    extension: Any = None


class Cluster(_Settings):
    server: str
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []

    def __post_init__(self) -> None:
        self._at_most_one("certificate-authority", "certificate-authority-data", "insecure-skip-tls-verify")
        url = urlsplit(self.server)
        if url.scheme not in ("https", "http") or not url.hostname or url.port == 0 or url.username or url.query:
            raise ValueError("write its server as https://HOST[:PORT][/PATH]")

    def authority(self) -> bytes:
        return pem(self.certificate_authority, self.certificate_authority_data)


class Variable(_Settings):
    name: str
    value: str = ""


class Exec(_Settings, rename="camel"):
    command: str
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] = ""


class AuthProvider(_Settings):
    name: str
    config: dict[str, str] = {}

    def __post_init__(self) -> None:
        if self.name != "oidc":
            raise ValueError(f"the auth-provider {self.name} is not supported: use its exec plugin")


class User(_Settings):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None
    extensions: list[Extension] = []

    def __post_init__(self) -> None:
        self._at_most_one("client-certificate", "client-certificate-data")
        self._at_most_one("client-key", "client-key-data")
        self._at_most_one("exec", "auth-provider")
        if (self.token or self.token_file) and (self.username or self.password):
            raise ValueError("it has a token and a username or password, and only one is allowed")
        if (self.client_certificate or self.client_certificate_data) and not (self.client_key or self.client_key_data):
            raise ValueError("its client-certificate needs a client-key")
        if (self.as_uid or self.as_groups or self.as_user_extra) and not self.as_user:
            raise ValueError("as-uid, as-groups and as-user-extra need as")


class _Context(msgspec.Struct):
    cluster: str
    user: str = ""
    namespace: str = ""


class _Named(msgspec.Struct):
    """A named entry, left unchecked until it is used, so that an invalid entry does not spoil the rest."""

    name: str = ""
    cluster: Any = {}
    user: Any = {}
    context: Any = {}


class _File(msgspec.Struct, rename="kebab"):
    kind: Literal["Config", ""] = ""
    current_context: str = ""
    clusters: list[_Named] = []
    users: list[_Named] = []
    contexts: list[_Named] = []


class Origin(NamedTuple):
    """The kubeconfig file that holds an entry, and the entry's name."""

    file: Path
    name: str

    def resolve(self, path: str) -> str:
        return path and os.path.abspath(self.file.parent / path)


class Impersonation(NamedTuple):
    """The flags `--as` and `--as-group`. As in kubectl, each one that is given replaces the kubeconfig's setting."""

    user: str | None = None
    groups: Sequence[str] | None = None

    def over(self, own: User) -> User:
        if self.groups and not (self.user or own.as_user):
            raise ClusterError("--as-group needs --as: name a user too")
        user, groups = self.user or own.as_user, list(self.groups or own.as_groups)
        return msgspec.structs.replace(own, as_user=user, as_groups=groups)


class Target(NamedTuple):
    """A context, with its entries looked up and their paths made absolute. In-cluster, `context` is `None`."""

    context: str | None
    namespace: str | None
    cluster: Cluster
    user: User
    user_origin: Origin | None = None


def load(files: Iterable[Path], context: str | None) -> Target | None:
    """Look up the given or current context in the files. `None` if no context is chosen.

    The first file to have an entry, or a `current-context`, wins.
    """
    configs = {file: _parse(file) for file in files}
    name = context or next((each.current_context for each in configs.values() if each.current_context), None)
    if name is None:
        return None
    chosen, _ = _find(configs, "context", name, _Context)
    cluster, origin = _find(configs, "cluster", chosen.cluster, Cluster)
    cluster.certificate_authority = origin.resolve(cluster.certificate_authority)
    if not chosen.user:
        return Target(name, chosen.namespace or None, cluster, User())
    user, origin = _find(configs, "user", chosen.user, User)
    user.client_certificate = origin.resolve(user.client_certificate)
    user.client_key = origin.resolve(user.client_key)
    user.token_file = origin.resolve(user.token_file)
    if user.exec and os.sep in user.exec.command:
        user.exec.command = origin.resolve(user.exec.command)
    return Target(name, chosen.namespace or None, cluster, user, origin)


def pem(file: str, data: str) -> bytes:
    """The content of a setting that is given either as a path or in base64. Empty if it is not set."""
    return Path(file).read_bytes() if file else base64.b64decode(data)


def read(file: Path) -> Any:
    """A file's content as Go reads it: a null is as good as absent, and a date or a key is a string."""
    content = file.read_bytes()
    # JSON may be indented with tabs, which PyYAML refuses.
    with suppress(ValueError):
        return json.loads(content, object_hook=_without_nulls)
    try:
        return next(yaml.load_all(content, _Loader), None)
    # The parser's own text quotes the line, which may hold a token.
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{file.name}{line}: {error.problem}") from error
    except yaml.YAMLError as error:
        raise ValueError(f"{file.name}: {error}") from error


def _without_nulls(mapping: dict[Any, Any]) -> dict[str, Any]:
    return {str(key): value for key, value in mapping.items() if value is not None}


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return _without_nulls(super().construct_mapping(node, deep))


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _parse(file: Path) -> _File:
    try:
        return msgspec.convert(read(file) or {}, _File)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ValueError(f"{file.name}: {error}") from error


def _find(configs: dict[Path, _File], kind: str, name: str, shape: type[T]) -> tuple[T, Origin]:
    for file, config in configs.items():
        entries = [getattr(entry, kind) for entry in getattr(config, f"{kind}s") if entry.name == name]
        if len(entries) > 1:
            raise ValueError(f"{file.name} has the {kind} {name!r} more than once")
        if entries:
            try:
                return msgspec.convert(entries[0], shape), Origin(file, name)
            except msgspec.ValidationError as error:
                raise ValueError(f"{kind} {name!r}: {error}") from error
    raise ValueError(f"there is no {kind} {name!r}")
