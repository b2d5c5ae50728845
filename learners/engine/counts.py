"""What became of every message. These names are stored, and exported as metrics."""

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
)
"""Each label read is counted under exactly one of these. Only `early_waiting` can fall."""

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
)

COUNTS = LABEL_FATES + OTHER_COUNTS
