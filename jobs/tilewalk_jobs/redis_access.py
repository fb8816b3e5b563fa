"""The way to Redis, for Celery and for those that ask it directly."""

from urllib.parse import parse_qsl, urlencode, urlsplit

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tilewalk_jobs.errors import SetupError

_CERTIFICATE_RULES = ("required", "optional", "none")


def _tls_options(url: str) -> dict[str, str]:
    """Left to itself, kombu trusts any server, and so too after a misspelt `ssl_cert_reqs`."""
    parts = urlsplit(url)
    given = {name: value for name, value in parse_qsl(parts.query) if name.startswith("ssl_")}
    if parts.scheme != "rediss":
        if given:
            raise SetupError("TILEWALK_BROKER_URL has `ssl_` options. Start it with rediss://.")
        return {}
    rule = given.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if rule not in _CERTIFICATE_RULES:
        raise SetupError("`ssl_cert_reqs` in TILEWALK_BROKER_URL must be `required` or `none`.")
    return {"ssl_check_hostname": str(rule != "none").lower()} | given | {"ssl_cert_reqs": rule}


def verified_url(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(
        query=urlencode(dict(parse_qsl(parts.query)) | _tls_options(url))
    ).geturl()


def open_redis(url: str, timeout: float) -> Redis:
    """It connects on first use, and again after a failure. It tries each command once."""
    plain = urlsplit(url)._replace(query=urlencode(_tls_options(url)))  # the rest is for kombu
    return Redis.from_url(
        plain.geturl(),
        socket_timeout=timeout,
        socket_connect_timeout=timeout,
        retry=Retry(NoBackoff(), 0),
    )
