"""Formatting of a recipient's pending notifications as one message that fits the channel's size limit."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby

from mfg_ops.enums import NotificationReason
from mfg_ops.store.repositories.outbox import Notification
from mfg_ops.text import strip_control_characters

MAX_DETAILED_COUNT = 50
MAX_LISTED_COUNT = 2_000
MAX_NAME_LENGTH = 80
REASON_SUFFIXES = {NotificationReason.REMINDER: ", reminder", NotificationReason.SILENCE_ENDED: ", silence ended"}


def format_message(notifications: Sequence[Notification], fits_limit: Callable[[str, str], bool]) -> tuple[str, str]:
    """Return the title and the body of a message for which `fits_limit(title, body)` is true.

    `notifications` is sorted by descending urgency. If they do not all fit, the first appear with their text, the
    next are listed by name, and the remainder is counted.
    """
    status_counts = Counter(map(get_status_label, notifications))
    title = "mfg-ops: " + ", ".join(f"{count:,} {status}" for status, count in status_counts.items())

    if len(notifications) <= MAX_DETAILED_COUNT:
        complete_body = _format_body(notifications, len(notifications))
        if fits_limit(title, complete_body):
            return title, complete_body

    # The detailed entries may use half of the size limit, so that the list of names has the other half.
    detailed_count = _find_max_count(
        min(len(notifications), MAX_DETAILED_COUNT),
        lambda count: fits_limit(title, 2 * _format_body(notifications, count)),
    )
    if detailed_count == 0 and fits_limit(title, _format_body(notifications, 1)):
        detailed_count = 1
    listed_count = _find_max_count(
        min(len(notifications), MAX_LISTED_COUNT),
        lambda count: fits_limit(title, _format_body(notifications, detailed_count, count)),
    )
    return title, _format_body(notifications, detailed_count, listed_count)


def sanitize_text(text: str) -> str:
    """Return `text` on one line and without control characters, so that a name cannot imitate another alert."""
    return strip_control_characters(" ".join(text.split()))


def get_status_label(notification: Notification) -> str:
    """Return "resolved" for a resolution, and the alert's severity otherwise."""
    return notification.reason if notification.reason == NotificationReason.RESOLVED else notification.severity


def _format_body(notifications: Sequence[Notification], detailed_count: int, listed_count: int = 0) -> str:
    """Show the first `detailed_count` notifications in full, list those up to `listed_count`, and count the others."""
    paragraphs = [_format_details(notification) for notification in notifications[:detailed_count]]
    for status, listed_notifications in groupby(notifications[detailed_count:listed_count], get_status_label):
        paragraphs.append(f"Also {status}: {', '.join(map(_format_list_item, listed_notifications))}.")
    omitted_count = len(notifications) - max(detailed_count, listed_count)
    if omitted_count:
        paragraphs.append(f"{omitted_count:,} more: see `mfg-ops alerts`.")
    return "\n\n".join(paragraphs)


def _format_details(notification: Notification) -> str:
    """Return a line such as "WARNING AHU-03 (air), reminder: TEXT"."""
    status = get_status_label(notification).upper()
    group_suffix = "" if notification.subject.is_system else f" ({notification.subject.group})"
    reason_suffix = REASON_SUFFIXES.get(notification.reason, "")
    return f"{status} {_format_name(notification)}{group_suffix}{reason_suffix}: {sanitize_text(notification.text)}"


def _format_list_item(notification: Notification) -> str:
    """Return the subject's name. A resolution adds its kind, because the subject may have another open alert."""
    name = _format_name(notification)
    return f"{name} ({notification.kind})" if notification.reason == NotificationReason.RESOLVED else name


def _format_name(notification: Notification) -> str:
    return sanitize_text(notification.subject.name)[:MAX_NAME_LENGTH]


def _find_max_count(limit: int, is_allowed: Callable[[int], bool]) -> int:
    """Return the largest count up to `limit` for which `is_allowed` is true, or 0, by binary search."""
    return bisect_left(range(1, limit + 1), True, key=lambda count: not is_allowed(count))
