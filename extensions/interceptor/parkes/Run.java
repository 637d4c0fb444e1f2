package parkes;

/** One event. One about messages covers consecutive entries that each hold the same number of messages. */
final class Run {
    /** Stands for every entry that a consumer has not acked, as the {@link #entries} of a redelivery request. */
    static final int EVERYTHING = -1;

    final Kind kind;
    /** The broker's connection, producer or consumer, until the journal puts an {@link Actor} in its place. */
    Object actor;
    /** On the scale of {@link System#nanoTime}, until the journal makes it microseconds since the epoch. */
    long time;
    long ledger = -1;
    long first;
    int entries;
    long messages;
    /** The entries' bytes, or how many ids an ack command listed. */
    long size;
    long largest;
    /** In microseconds; for a dispatch, the entry's publish time until the journal subtracts it. */
    long latency;
    int redeliveries;
    boolean cumulative;
    /** After an ack of part of a batch, a set bit for each message that is still unacked. */
    long[] ackSet;

    Run(Kind kind, Object actor, long time) {
        this.kind = kind;
        this.actor = actor;
        this.time = time;
    }

    Run at(long ledger, long first, int entries, long messages) {
        this.ledger = ledger;
        this.first = first;
        this.entries = entries;
        this.messages = messages;
        return this;
    }

    int ackSetBytes() {
        return ackSet == null ? 0 : ackSet.length * Long.BYTES;
    }

    /** The same ack or redelivery request, about other entries. */
    Run piece(long ledger, long first, int entries, long messages) {
        Run piece = new Run(kind, actor, time).at(ledger, first, entries, messages);
        piece.size = size;
        piece.cumulative = cumulative;
        piece.ackSet = ackSet;
        return piece;
    }
}
