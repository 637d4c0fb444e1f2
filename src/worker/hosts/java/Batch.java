package parkes.host;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.IntBuffer;
import java.util.Arrays;

/** The messages for a run of calls, still in their frame. */
final class Batch {
    /** What some messages of a batch have in common. */
    record Source(String topic, String input, byte[] schemaVersion, boolean isNull) { }

    final boolean keepsState;
    final long firstTicket;
    final Source[] sources;
    final int size;
    private final ByteBuffer frame;
    private final IntBuffer sourceIndexes;
    private final IntBuffer payloadEnds;
    private final IntBuffer detailStarts;
    private final int payloadsAt;
    private final int detailsAt;

    Batch(ByteBuffer frame) {
        this.frame = frame;
        keepsState = frame.get() != 0;
        firstTicket = frame.getLong();
        sources = new Source[frame.getInt()];
        Arrays.setAll(sources, index ->
            new Source(Channel.text(frame), Channel.text(frame), Channel.blob(frame), frame.get() != 0));
        size = frame.getInt();
        sourceIndexes = column(size);
        payloadEnds = column(size);
        payloadsAt = skipBlob();
        detailStarts = column(frame.getInt());
        detailsAt = skipBlob();
    }

    private IntBuffer column(int count) {
        IntBuffer column = frame.asIntBuffer();
        frame.position(frame.position() + count * Integer.BYTES);
        return column;
    }

    private int skipBlob() {
        int length = frame.getInt();
        return frame.position(frame.position() + length).position() - length;
    }

    int sourceIndex(int index) {
        return sourceIndexes.get(index);
    }

    Source source(int index) {
        return sources[sourceIndex(index)];
    }

    byte[] payload(int index) {
        int start = index == 0 ? 0 : payloadEnds.get(index - 1);
        return Arrays.copyOfRange(frame.array(), payloadsAt + start, payloadsAt + payloadEnds.get(index));
    }

    ByteBuffer details(int index) {
        return frame.duplicate().order(ByteOrder.LITTLE_ENDIAN).position(detailsAt + detailStarts.get(index));
    }
}
