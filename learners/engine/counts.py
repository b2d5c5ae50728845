"""What became of every message. These names are stored, and exported as metrics."""

from collections import Counter
from collections.abc import Mapping, Sequence

LABEL_FATES = (
    "labels_matched",
    "labels_corrected",
    "labels_retracted",
    "labels_duplicate",
    "labels_outranked",
    "labels_early_waiting",
    "labels_early_matched",
    "labels_expired",
    "labels_unmatched",
    "labels_unknown_value",
    "labels_malformed",
    "labels_filtered",
)
"""Each label read is counted under exactly one of these, but a broadcast one only by the partition
that has its event. Only `early_waiting` can fall."""

OTHER_COUNTS = (
    "events_decided",
    "events_dead",
    "events_fallback",
    "events_repeated",
    "events_over_key_limit",
    "events_with_baseline",
    "events_unknown_baseline",
    "events_held_out",
    "events_features_not_kept",
    "labels_assumed",
    "labels_loss_ignored",
    "labels_unsolicited",
    "labels_not_learned",
    "decisions_expired",
    "decisions_evicted",
    "messages_out_of_order",
    "keys_dropped",
    "events_filtered",
    "labels_broadcast",
    "labels_broadcast_matched",
)

COUNTS = LABEL_FATES + OTHER_COUNTS


def job_counts(partitions: Sequence[Mapping[str, int]]) -> Counter[str]:
    """The sums. A broadcast label that no partition has matched counts as unmatched, once."""
    counts = sum(map(Counter[str], partitions), Counter[str]())
    read = min((one.get("labels_broadcast", 0) for one in partitions), default=0)
    counts["labels_unmatched"] += max(read - counts["labels_broadcast_matched"], 0)
    return counts
