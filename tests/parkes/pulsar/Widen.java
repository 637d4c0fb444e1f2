/** Makes each message large enough for Pulsar's producer to compress it, and fails on "bad". */
public class Widen implements java.util.function.Function<byte[], byte[]> {
    @Override
    public byte[] apply(byte[] input) {
        if (new String(input).equals("bad")) {
            throw new IllegalArgumentException("bad input");
        }
        return (new String(input) + " ").repeat(3000).getBytes();
    }
}
