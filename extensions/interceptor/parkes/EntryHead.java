package parkes;

import io.netty.buffer.ByteBuf;

/** Two fields of an entry's metadata, read in place: parsing it whole would cost more than all the rest. */
final class EntryHead {
    private static final short BROKER_METADATA = 0x0e02;
    private static final short CHECKSUM = 0x0e01;
    private static final int PUBLISH_TIME = 3;
    private static final int MESSAGES_IN_BATCH = 11;

    long publishTime;
    int messages = 1;
    private int at;

    EntryHead(ByteBuf entry) {
        at = entry.readerIndex();
        if (entry.getShort(at) == BROKER_METADATA) {
            at += Short.BYTES + Integer.BYTES + entry.getInt(at + Short.BYTES);
        }
        if (entry.getShort(at) == CHECKSUM) {
            at += Short.BYTES + Integer.BYTES;
        }
        int end = at + Integer.BYTES + entry.getInt(at);
        at += Integer.BYTES;
        while (at < end) {
            long tag = varint(entry);
            long value = varint(entry);
            if ((tag & 7) == 2 && value >= 0 && value <= end - at) {
                at += (int) value;
            } else if ((tag & 7) != 0) {
                return;
            } else if (tag >> 3 == PUBLISH_TIME) {
                publishTime = value;
            } else if (tag >> 3 == MESSAGES_IN_BATCH) {
                messages = Math.max(1, (int) value);
                return;
            }
        }
    }

    private long varint(ByteBuf entry) {
        long value = 0;
        for (int shift = 0; ; shift += 7) {
            byte next = entry.getByte(at++);
            value |= (long) (next & 0x7f) << shift;
            if (next >= 0) {
                return value;
            }
        }
    }
}
