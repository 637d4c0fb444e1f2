/** Makes each message large enough for Pulsar's producer to compress it. */
public class Widen implements java.util.function.Function<byte[], byte[]> {
    @Override
    public byte[] apply(byte[] input) {
        return (new String(input) + " ").repeat(3000).getBytes();
    }
}
