package fixtures;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.functions.api.Context;
import org.apache.pulsar.functions.api.Function;
import org.apache.pulsar.functions.api.Record;

public class Fixtures {
    public static class Echo implements java.util.function.Function<byte[], byte[]> {
        public byte[] apply(byte[] input) {
            return input;
        }
    }

    public static class Exclaim implements java.util.function.Function<String, String> {
        public String apply(String input) {
            System.out.println("printed " + input);
            if (input.equals("raise")) {
                throw new IllegalStateException("no such luck");
            }
            while (input.equals("hang")) {
                java.util.concurrent.locks.LockSupport.park();
            }
            return input.equals("nothing") ? null : input + "!";
        }
    }

    public static class Later implements Function<String, CompletableFuture<String>> {
        public CompletableFuture<String> process(String input, Context context) {
            return CompletableFuture.supplyAsync(input::toUpperCase);
        }
    }

    public static class Rekey implements Function<String, Record<String>> {
        public Record<String> process(String input, Context context) {
            Record<?> record = context.getCurrentRecord();
            return context.newOutputRecordBuilder(Schema.STRING)
                .value(input + record.getProperties().getOrDefault("colour", "") + record.getEventTime().orElse(0L))
                .key("re-" + record.getKey().orElse("none"))
                .properties(Map.of("by", context.getUserConfigValueOrDefault("number", "").toString()))
                .build();
        }
    }

    public static class Stateful implements Function<String, String> {
        public void initialize(Context context) {
            context.incrCounter("starts", 1);
        }

        public String process(String input, Context context) throws Exception {
            context.getLogger().info("saw {}", input);
            context.recordMetric("length", input.length());
            ByteBuffer before = context.getState("last");
            context.putState("last", ByteBuffer.wrap(input.getBytes(StandardCharsets.UTF_8)));
            context.newOutputMessage("side", Schema.STRING).key("side-key").value(input).send();
            if (input.equals("unsupported")) {
                context.getPulsarClient();
            }
            Object last = before == null ? "first" : StandardCharsets.UTF_8.decode(before);
            return context.getSecret("password") + " " + last;
        }
    }

    public static class AcksSome implements Function<String, String> {
        public String process(String input, Context context) {
            if (!input.equals("keep")) {
                context.getCurrentRecord().ack();
            }
            return input;
        }
    }

    /** Grows as many values to 4 MiB as its input says, and returns the MiB that it held before. */
    public static class Hoards implements Function<String, String> {
        public String process(String input, Context context) {
            System.gc();
            long held = Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
            for (int key = 0; key < Integer.parseInt(input); key++) {
                context.putState("key" + key, ByteBuffer.allocate(1));
                context.putState("key" + key, ByteBuffer.allocate(4 << 20));
            }
            return Long.toString(held >> 20);
        }
    }

    /** Also publishes a copy of each input. */
    public static class Relay implements Function<byte[], byte[]> {
        public byte[] process(byte[] input, Context context) throws Exception {
            String topic = context.getUserConfigValue("copy").orElseThrow().toString();
            String key = context.getCurrentRecord().getKey().orElse(null);
            if (key == null) {
                context.publish(topic, input);
            } else {
                context.newOutputMessage(topic, Schema.BYTES).key(key).value(input).sendAsync();
            }
            return input;
        }
    }

    public static class Score {
        public String player;
        public int score;
    }

    public static class Twice implements java.util.function.Function<Score, Score> {
        public Score apply(Score input) {
            input.score *= 2;
            return input;
        }
    }
}
