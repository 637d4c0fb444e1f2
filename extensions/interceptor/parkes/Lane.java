package parkes;

import java.util.ArrayList;
import java.util.List;

/** What one broker thread has seen since the last drain. Only the journal contends for it, to swap two references. */
final class Lane {
    private static final int CAPACITY = 16_384;
    /** A run has one time, so it stops growing after this long. */
    private static final long RUN_NANOS = 5_000_000;
    private static final int SLOTS = 1024;

    /** The runs of a lane, and the messages that found no room in it, by kind. */
    static final class Haul {
        final List<Run> runs = new ArrayList<>();
        final long[] dropped = new long[Kind.ALL.length];
        /** The run that each actor may extend. A collision only ends a run early. */
        private final Run[] open = new Run[SLOTS];
        private final long[] opened = new long[SLOTS];
    }

    final Thread thread = Thread.currentThread();
    /** Of the MESSAGE command that is about to be dispatched. Only the lane's own thread touches it. */
    int redeliveries;
    private Haul haul = new Haul();

    synchronized Haul swap(Haul empty) {
        Haul full = haul;
        haul = empty;
        return full;
    }

    synchronized boolean isEmpty() {
        return haul.runs.isEmpty();
    }

    synchronized boolean add(Run run) {
        if (haul.runs.size() < CAPACITY) {
            return haul.runs.add(run);
        }
        haul.dropped[run.kind.ordinal()] += Math.max(1, run.messages);
        return false;
    }

    /**
     * Adds one entry, to the actor's open run if it follows on from that. {@code size} is as in {@link Run#size}, and
     * only a dispatch has a {@code publishTime}.
     */
    synchronized void entry(Kind kind, Object actor, long time, long ledger, long entry, int messages, long size,
            long publishTime) {
        int slot = (System.identityHashCode(actor) + kind.ordinal()) & (SLOTS - 1);
        int redelivered = kind == Kind.MESSAGE_DISPATCHED ? redeliveries : 0;
        boolean hasBytes = kind == Kind.MESSAGE_PRODUCED || kind == Kind.MESSAGE_DISPATCHED;
        Run run = haul.open[slot];
        if (run != null && run.actor == actor && run.kind == kind && run.ledger == ledger
                && run.first + run.entries == entry && run.messages == (long) messages * run.entries
                && run.redeliveries == redelivered && time - haul.opened[slot] < RUN_NANOS
                && (hasBytes || run.size == size)) {
            run.entries++;
            run.messages += messages;
            if (hasBytes) {
                run.size += size;
                run.largest = Math.max(run.largest, size);
            } else {
                // An ack must sort after the dispatch of each of its entries.
                run.time = time;
            }
            return;
        }
        run = new Run(kind, actor, time).at(ledger, entry, 1, messages);
        run.size = size;
        run.largest = hasBytes ? size : 0;
        // The clock costs as much as the rest of a callback, so it is read once a run.
        run.latency = kind == Kind.MESSAGE_PRODUCED ? (System.nanoTime() - time) / 1000 : publishTime;
        run.redeliveries = redelivered;
        if (add(run)) {
            haul.open[slot] = run;
            haul.opened[slot] = time;
        }
    }
}
