from producers.messages.times import now
from tests.support.brokers import read_topic
from tests.support.job_outputs import HOSTILE, letter, publish


def contents(settings, topic):
    return [(each.partition, each.key, each.value) for each in read_topic(settings.kafka, topic)]


def test_letters_go_back_whence_they_came_once(settings, invoke):
    kafka, topics, written = settings.kafka, settings.topics, now() - 60_000
    wide = letter(topics.events, 4, "wrong_width", b"\xbf\x00", partition=1, timestamp=written)
    unknown = letter(topics.labels, 4, "unknown_label", b'{"id":1}', partition=1, key=None)
    publish(kafka, topics.dead_letters, [wide, unknown, wide], 1)

    assert (
        "Would send: 1 wrong_width, 1 unknown_label" in invoke(settings, "resend", "--dry-run").out
    )
    assert contents(settings, topics.events) == []
    assert invoke(settings, "resend", "--kind", "unknown_label").out.splitlines() == [
        "Sent: 1 unknown_label",
        "Of other kinds: 1 wrong_width",
    ]
    assert invoke(settings, "resend").out.splitlines() == [
        "Sent: 1 wrong_width",
        "Sent before: 1 unknown_label",
    ]
    assert invoke(settings, "resend").out.startswith("Sent: nothing")
    assert contents(settings, topics.labels) == [(1, None, b'{"id":1}')]
    assert contents(settings, topics.events) == [(1, b"default", b"\xbf\x00")]
    assert read_topic(kafka, topics.events)[0].timestamp == written


def test_what_cannot_go_back_is_listed_and_left(settings, invoke):
    topics = settings.topics
    cut_off = letter(topics.events, 3, "oversized", length=2_000_000, reason=HOSTILE)
    elsewhere = [letter(topics.decisions, 0), letter(topics.events, 0, partition=99)]
    publish(settings.kafka, topics.dead_letters, [cut_off, *elsewhere, b"not a letter"])
    out = invoke(settings, "resend").out
    assert out.startswith("Sent: nothing")
    assert f"{topics.events}/0@3, 2,000,000 bytes" in out
    assert "Not dead letters of this job's events and labels: 3" in out
    assert out.replace("\n", "").isprintable()
    assert contents(settings, topics.events) == contents(settings, topics.decisions) == []
