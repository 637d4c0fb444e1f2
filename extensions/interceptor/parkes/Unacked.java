package parkes;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** A subscription's dispatched entries that are not acked yet. Acks carry no counts, so these supply them. */
final class Unacked {
    private record Place(long ledger, long entry) implements Comparable<Place> {
        @Override
        public int compareTo(Place other) {
            return ledger != other.ledger ? Long.compare(ledger, other.ledger) : Long.compare(entry, other.entry);
        }
    }

    /** Entries up to {@code end}, each with this many unacked messages, with the consumer that has this actor id. */
    private record Range(long end, long messagesEach, long holder) {}

    private static final Place START = new Place(Long.MIN_VALUE, 0);
    private static final Place END = new Place(Long.MAX_VALUE, 0);

    private final TreeMap<Place, Range> ranges = new TreeMap<>();
    /** Entries before this may have been forgotten for lack of room. */
    private Place forgotten = START;

    void dispatched(Run run, long holder) {
        Place from = new Place(run.ledger, run.first);
        Range range = new Range(run.first + run.entries, run.messages / run.entries, holder);
        if (!ranges.isEmpty() && isAfterAll(from)) {
            var last = ranges.lastEntry();
            if (last.getKey().ledger == run.ledger
                    && last.getValue().equals(new Range(run.first, range.messagesEach, holder))) {
                from = last.getKey();
            }
        } else {
            within(from, new Place(run.ledger, range.end)).clear();
        }
        ranges.put(from, range);
    }

    int size() {
        return ranges.size();
    }

    /** Forgets the oldest ranges beyond {@code most}. Their acks then count as one message an entry. */
    void trim(int most) {
        while (ranges.size() > most) {
            var oldest = ranges.pollFirstEntry();
            forgotten = new Place(oldest.getKey().ledger, oldest.getValue().end);
        }
    }

    /** Adds to {@code out} what the ack newly covers, or a run of no entries if that is nothing. */
    void acked(Run ack, List<Run> out) {
        int before = out.size();
        Place from = new Place(ack.ledger, ack.first);
        Place to = new Place(ack.ledger, ack.first + ack.entries);
        if (from.compareTo(forgotten) < 0 && !ack.cumulative && ack.ackSet == null) {
            Place edge = to.compareTo(forgotten) < 0 ? to : forgotten;
            if (within(from, edge).isEmpty()) {
                long entries = edge.entry - from.entry;
                out.add(ack.piece(ack.ledger, ack.first, (int) entries, entries));
            }
        }
        var finished = within(ack.cumulative ? START : from, ack.ackSet == null ? to : from);
        finished.forEach((place, range) -> out.add(whole(ack, place, range)));
        finished.clear();
        if (ack.ackSet != null) {
            long left = Arrays.stream(ack.ackSet).map(Long::bitCount).sum();
            Range batch = within(from, to).get(from);
            if (batch != null && batch.messagesEach > left) {
                out.add(ack.piece(ack.ledger, ack.first, 1, batch.messagesEach - left));
                ranges.compute(from, (place, old) -> left == 0 ? null : new Range(old.end, left, old.holder));
            }
        }
        if (out.size() == before) {
            out.add(from.compareTo(forgotten) < 0 ? ack : ack.piece(-1, 0, 0, 0));
        }
    }

    /** Adds to {@code out} the entries that the request hands back. */
    void requested(Run request, long holder, List<Run> out) {
        Place from = new Place(request.ledger, request.first);
        Place to = new Place(request.ledger, request.first + request.entries);
        var asked = request.entries == Run.EVERYTHING ? ranges : within(from, to);
        asked.forEach((place, range) -> {
            if (range.holder == holder) {
                out.add(whole(request, place, range));
            }
        });
    }

    private boolean isAfterAll(Place place) {
        var last = ranges.lastEntry();
        return place.compareTo(new Place(last.getKey().ledger, last.getValue().end)) >= 0;
    }

    private static Run whole(Run run, Place place, Range range) {
        long entries = range.end - place.entry;
        Run piece = run.piece(place.ledger, place.entry, (int) entries, entries * range.messagesEach);
        piece.ackSet = null;
        return piece;
    }

    /** A view of the ranges in a half-open stretch, cut at its ends. */
    private Map<Place, Range> within(Place from, Place to) {
        if (from.compareTo(to) >= 0) {
            return ranges.subMap(END, END);
        }
        cut(from);
        cut(to);
        return ranges.subMap(from, to);
    }

    private void cut(Place at) {
        var around = ranges.lowerEntry(at);
        if (around != null && around.getKey().ledger == at.ledger && around.getValue().end > at.entry) {
            Range range = around.getValue();
            ranges.put(around.getKey(), new Range(at.entry, range.messagesEach, range.holder));
            ranges.put(at, range);
        }
    }
}
