package parkes;

import com.google.common.collect.MapMaker;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.pulsar.broker.service.Consumer;

/** The newest events of every lane, in time order. Broker threads never take its lock. */
final class Journal {
    /** For the actors and ack sets of the runs that are held, whose sizes clients choose. */
    private static final long MAX_EXTRA_BYTES = 32 << 20;
    /** Of unacked entries, over all subscriptions. Each takes about 110 bytes. */
    private static final int MAX_RANGES = 200_000;
    private static final int RUNS_BETWEEN_TRIMS = 20_000;

    /** The runs from some sequence number on, and the messages of each kind so far, whether held or not. */
    record Page(List<Run> runs, long end, long[] totals) {}

    /** Tells one run of the broker from the next. */
    final long epoch = nowMicros();
    final AtomicLong failures = new AtomicLong();
    volatile String lastFailure;

    private final Queue<Lane> lanes = new ConcurrentLinkedQueue<>();
    private final Map<Object, Actor> actors = new MapMaker().weakKeys().makeMap();
    private final Map<Object, Unacked> subscriptions = new MapMaker().weakKeys().makeMap();
    private final long[] totals = new long[Kind.ALL.length];
    private final Run[] ring;
    private long start;
    private long end;
    private long extraBytes;
    private long trimmedAt;
    private long actorCount;

    Journal(int capacity) {
        ring = new Run[capacity];
    }

    Lane newLane() {
        Lane lane = new Lane();
        lanes.add(lane);
        return lane;
    }

    void failed(Throwable failure) {
        failures.incrementAndGet();
        lastFailure = failure.toString();
    }

    synchronized Page since(long sequence) {
        drain();
        List<Run> runs = new ArrayList<>();
        for (long next = Math.max(sequence, start); next < end; next++) {
            runs.add(ring[(int) (next % ring.length)]);
        }
        return new Page(runs, end, totals.clone());
    }

    synchronized void drain() {
        List<Run> runs = new ArrayList<>();
        lanes.removeIf(lane -> !lane.thread.isAlive() && lane.isEmpty());
        for (Lane lane : lanes) {
            if (!lane.isEmpty()) {
                Lane.Haul haul = lane.swap(new Lane.Haul());
                runs.addAll(haul.runs);
                for (int kind = 0; kind < totals.length; kind++) {
                    totals[kind] += haul.dropped[kind];
                }
            }
        }
        runs.sort(Comparator.comparingLong(run -> run.time));
        long offset = nowMicros() - System.nanoTime() / 1000;
        List<Run> resolved = new ArrayList<>();
        for (Run run : runs) {
            try {
                run.time = run.time / 1000 + offset;
                resolve(run, resolved);
            } catch (RuntimeException failure) {
                failed(failure);
            }
        }
        resolved.forEach(this::append);
        if (end - trimmedAt >= RUNS_BETWEEN_TRIMS) {
            trimmedAt = end;
            trimUnacked();
        }
    }

    /** Takes from the subscriptions that have the most, so that one stuck consumer costs the others nothing. */
    private void trimUnacked() {
        int most = MAX_RANGES;
        while (subscriptions.values().stream().mapToLong(Unacked::size).sum() > MAX_RANGES) {
            most /= 2;
            for (Unacked unacked : subscriptions.values()) {
                unacked.trim(most);
            }
        }
    }

    private void resolve(Run run, List<Run> out) {
        Object source = run.actor;
        Actor actor = actors.computeIfAbsent(source, it -> new Actor(++actorCount, it));
        run.actor = actor;
        if (actor.isInternal) {
            return;
        }
        switch (run.kind) {
            case MESSAGE_DISPATCHED -> {
                run.latency = Math.max(0, run.time - run.latency * 1000);
                unacked(source).dispatched(run, actor.id);
                out.add(run);
            }
            case MESSAGE_ACKED -> unacked(source).acked(run, out);
            case REDELIVERY_REQUESTED -> unacked(source).requested(run, actor.id, out);
            default -> out.add(run);
        }
    }

    private Unacked unacked(Object consumer) {
        return subscriptions.computeIfAbsent(((Consumer) consumer).getSubscription(), it -> new Unacked());
    }

    private void append(Run run) {
        while (end - start == ring.length || (extraBytes > MAX_EXTRA_BYTES && start < end)) {
            int oldest = (int) (start++ % ring.length);
            Actor actor = (Actor) ring[oldest].actor;
            extraBytes -= ring[oldest].ackSetBytes() + (--actor.uses == 0 ? actor.bytes : 0);
            ring[oldest] = null;
        }
        Actor actor = (Actor) run.actor;
        extraBytes += run.ackSetBytes() + (actor.uses++ == 0 ? actor.bytes : 0);
        totals[run.kind.ordinal()] += run.messages;
        ring[(int) (end++ % ring.length)] = run;
    }

    private static long nowMicros() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }
}
