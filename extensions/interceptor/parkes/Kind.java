package parkes;

import java.util.Locale;

/** A kind of event. Its lower-case name is the one that Parkes uses. */
enum Kind {
    MESSAGE_PRODUCED,
    MESSAGE_DISPATCHED,
    MESSAGE_ACKED,
    REDELIVERY_REQUESTED,
    DUPLICATE_DROPPED,
    CONNECTION_CREATED,
    CONNECTION_CLOSED,
    PRODUCER_CREATED,
    PRODUCER_CLOSED,
    CONSUMER_CREATED,
    CONSUMER_CLOSED;

    static final Kind[] ALL = values();

    final String label = name().toLowerCase(Locale.ROOT);
}
