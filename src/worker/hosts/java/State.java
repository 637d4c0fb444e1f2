package parkes.host;

import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.function.IntSupplier;

/** The function's state as this instance last saw it, own writes included. The worker says when it is stale. */
final class State {
    private static final long MAX_CACHED_BYTES = 32 << 20;
    private static final int CACHE_ENTRY_BYTES = 120;

    private final Channel channel;
    private final IntSupplier call;
    private final Map<String, byte[]> known = new HashMap<>();
    private long cachedBytes;

    State(Channel channel, IntSupplier call) {
        this.channel = channel;
        this.call = call;
    }

    void begin(Batch batch) {
        synchronized (channel) {
            if (!batch.keepsState || cachedBytes > MAX_CACHED_BYTES) {
                known.clear();
                cachedBytes = 0;
            }
        }
    }

    byte[] get(String key) {
        Objects.requireNonNull(key, "state key");
        synchronized (channel) {
            channel.awaitBatch();
            if (!known.containsKey(key)) {
                ByteBuffer reply = channel.ask(Channel.Frame.GET, out -> out.number(call.getAsInt()).text(key));
                remember(key, Channel.blob(reply));
            }
            return known.get(key);
        }
    }

    /** A null value deletes the key. */
    void put(String key, byte[] value) {
        Objects.requireNonNull(key, "state key");
        synchronized (channel) {
            channel.queueInBatch(Channel.Frame.PUT, out -> out.number(call.getAsInt()).text(key).blob(value));
            remember(key, value);
        }
    }

    long counter(String key) {
        byte[] value = get(key);
        if (value != null && value.length != Long.BYTES) {
            throw new IllegalStateException("state \"" + key + "\" is not a counter");
        }
        return value == null ? 0 : ByteBuffer.wrap(value).getLong();
    }

    void add(String key, long amount) {
        Objects.requireNonNull(key, "state key");
        synchronized (channel) {
            channel.awaitBatch();
            if (known.containsKey(key)) {
                known.put(key, ByteBuffer.allocate(Long.BYTES).putLong(counter(key) + amount).array());
            }
            channel.queue(Channel.Frame.ADD, out -> out.number(call.getAsInt()).wide(amount).text(key));
        }
    }

    private void remember(String key, byte[] value) {
        if (!known.containsKey(key)) {
            cachedBytes += CACHE_ENTRY_BYTES + key.length();
        }
        byte[] before = known.put(key, value);
        cachedBytes += (value == null ? 0 : value.length) - (before == null ? 0 : before.length);
    }
}
