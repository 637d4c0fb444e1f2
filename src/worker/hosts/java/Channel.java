package parkes.host;

import java.io.BufferedInputStream;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.function.Consumer;

/** The socket to the worker, which arrives as standard input. protocol.rs describes the frames. */
final class Channel {
    enum Frame {
        READY, FATAL, DONE, WAKE, SLOW, DECLARE_SCHEMA, FETCH_SCHEMA, PUBLISH, GET, PUT, ADD, LOG, METRIC, SETTLE
    }

    private final InputStream in = new BufferedInputStream(new FileInputStream(FileDescriptor.in));
    private final OutputStream out = new FileOutputStream(FileDescriptor.in);
    private final Writer queued = new Writer();
    private volatile boolean inBatch;
    private int waiting;

    boolean inBatch() {
        return inBatch;
    }

    /**
     * The worker takes requests only during a batch, so a function's own threads ask for one. The caller holds this
     * object's monitor, and the batch lasts until it lets go.
     */
    void awaitBatch() {
        if (!inBatch) {
            waiting++;
            send(Frame.WAKE, frame -> { });
            while (!inBatch) {
                pause();
            }
            waiting--;
            notifyAll();
        }
    }

    synchronized void beginBatch() {
        inBatch = true;
        notifyAll();
        while (waiting > 0) {
            pause();
        }
    }

    synchronized void endBatch(Consumer<Writer> body) {
        inBatch = false;
        send(Frame.DONE, body);
    }

    private void pause() {
        try {
            wait();
        } catch (InterruptedException ignored) {
            // The wait is short, and leaving it would lose a write.
        }
    }

    synchronized void queue(Frame kind, Consumer<Writer> body) {
        int start = queued.buffer.position();
        try {
            body.accept(queued.number(0).code(kind.ordinal() + 1));
        } catch (RuntimeException error) {
            queued.buffer.position(start);
            throw error;
        }
        queued.buffer.putInt(start, queued.buffer.position() - start - Integer.BYTES);
    }

    synchronized void queueInBatch(Frame kind, Consumer<Writer> body) {
        awaitBatch();
        queue(kind, body);
    }

    synchronized void send(Frame kind, Consumer<Writer> body) {
        queue(kind, body);
        try {
            out.write(queued.buffer.array(), 0, queued.buffer.position());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        queued.buffer.clear();
    }

    /** Before the first batch, only schemas may be asked for. */
    synchronized ByteBuffer ask(Frame kind, Consumer<Writer> body) {
        send(kind, body);
        return receive();
    }

    /** The next frame, or null once the worker has hung up. */
    ByteBuffer receive() {
        try {
            ByteBuffer size = read(Integer.BYTES);
            return size == null ? null : read(size.getInt());
        } catch (IOException error) {
            return null;
        }
    }

    private ByteBuffer read(int size) throws IOException {
        byte[] bytes = new byte[size];
        return in.readNBytes(bytes, 0, size) < size ? null : ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
    }

    static byte[] blob(ByteBuffer from) {
        int size = from.getInt();
        if (size < 0) {
            return null;
        }
        byte[] bytes = new byte[size];
        from.get(bytes);
        return bytes;
    }

    static String text(ByteBuffer from) {
        byte[] bytes = blob(from);
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }

    static Map<String, String> pairs(ByteBuffer from) {
        Map<String, String> pairs = new LinkedHashMap<>();
        for (int left = from.getInt(); left > 0; left--) {
            pairs.put(text(from), text(from));
        }
        return pairs;
    }

    /** Writes the fields of frames. */
    static final class Writer {
        private ByteBuffer buffer = ByteBuffer.allocate(1 << 16).order(ByteOrder.LITTLE_ENDIAN);

        private ByteBuffer room(int size) {
            if (buffer.remaining() < size) {
                ByteBuffer larger = ByteBuffer.allocate(2 * buffer.position() + size).order(ByteOrder.LITTLE_ENDIAN);
                buffer = larger.put(buffer.flip());
            }
            return buffer;
        }

        Writer code(int value) {
            room(1).put((byte) value);
            return this;
        }

        Writer flag(boolean value) {
            return code(value ? 1 : 0);
        }

        Writer number(int value) {
            room(Integer.BYTES).putInt(value);
            return this;
        }

        Writer wide(long value) {
            room(Long.BYTES).putLong(value);
            return this;
        }

        Writer raw(byte[] value) {
            room(value.length).put(value);
            return this;
        }

        Writer blob(byte[] value) {
            return value == null ? number(-1) : number(value.length).raw(value);
        }

        Writer text(String value) {
            return blob(value == null ? null : value.getBytes(StandardCharsets.UTF_8));
        }

        Writer pairs(Map<String, String> values) {
            number(values.size());
            values.forEach((key, value) -> text(key).text(value));
            return this;
        }
    }
}
