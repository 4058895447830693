"""Construction of Apprise services from an alert URL, with one service for each recipient."""

from typing import Any

from apprise import Apprise, AppriseAsset
from apprise.plugins import url_to_dict
from apprise.plugins.email import NotifyEmail

from mfg_ops.alerts.log_filter import suppress_library_logs
from mfg_ops.alerts.transport import TIMEOUT_SECONDS

DEADLINE_SECONDS = 120  # For all requests of one delivery attempt.


@suppress_library_logs()
def create_service(url: str, **overrides: Any) -> Any:
    """Return the service for `url` with `overrides` replacing its parsed arguments, or None if it is invalid."""
    arguments = url_to_dict(url)
    if arguments is None:
        return None
    timeouts = {"cto": TIMEOUT_SECONDS, "rto": TIMEOUT_SECONDS}
    # After a 301, 302 or 303, `requests` repeats a POST as a GET without the body, and Apprise reports success.
    asset = AppriseAsset(http_redirects=False, service_timeout=DEADLINE_SECONDS)
    return Apprise.instantiate(timeouts | arguments | overrides, asset)


@suppress_library_logs()
def split_service(url: str, service: Any) -> dict[str, Any]:
    """Return a single-recipient service for each target of `service`, which was created from `url`.

    The result is empty if the targets do not map one-to-one to requests, as in a webhook or a batch API.
    """
    if isinstance(service, NotifyEmail):
        addresses = [address for _, address in service.targets] + sorted(service.cc | service.bcc)
        return {address: create_service(url, targets=[address], cc=None, bcc=None) for address in addresses}

    targets = url_to_dict(url).get("targets")
    if not isinstance(targets, list):
        return {}
    services = {str(target): create_service(url, targets=[target]) for target in targets}
    if len(services) != _count_targets(service):
        return {}
    if any(candidate is None or _count_targets(candidate) != 1 for candidate in services.values()):
        return {}
    return services


def _count_targets(service: Any) -> int:
    """Return the number of targets. The length of an Apprise service is that number times its attempt count."""
    return len(service) // (service.retry + 1)
