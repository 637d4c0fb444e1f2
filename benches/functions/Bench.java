import org.apache.pulsar.functions.api.Context;
import org.apache.pulsar.functions.api.Function;

public class Bench {
    public static class Pass implements Function<byte[], byte[]> {
        public byte[] process(byte[] input, Context context) {
            return input;
        }
    }

    public static class Count implements Function<byte[], byte[]> {
        public byte[] process(byte[] input, Context context) {
            context.incrCounter(Byte.toString(input[input.length - 1]), 1);
            return input;
        }
    }
}
