package parkes.host;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.functions.api.Context;
import org.apache.pulsar.functions.api.Record;
import org.apache.pulsar.functions.api.StateStore;
import org.apache.pulsar.functions.api.utils.FunctionRecord;
import org.slf4j.Logger;

/** The context that SDK functions are given. It also knows which call is in progress. */
final class HostContext implements Context {
    private final Channel channel;
    private final Setup setup;
    private final Schemas schemas;
    private final State state;
    private final Logger logger;
    private final Map<List<Object>, Schema<Object>> publishSchemas = new ConcurrentHashMap<>();
    private Batch batch;
    private int call;
    private Object value;
    private Schema<Object> schema;
    private Record<Object> record;

    HostContext(Channel channel, Setup setup, Schemas schemas) {
        this.channel = channel;
        this.setup = setup;
        this.schemas = schemas;
        state = new State(channel, this::call);
        logger = new FunctionLogger(channel, setup);
    }

    static UnsupportedOperationException unsupported(String what) {
        return new UnsupportedOperationException(what + " is not supported by Parkes");
    }

    void begin(Batch batch) {
        this.batch = batch;
        call = 0;
        schema = null;
        state.begin(batch);
    }

    /** How many calls of this batch have returned. */
    int call() {
        return call;
    }

    void enter(Object value, Schema<Object> schema) {
        this.value = value;
        this.schema = schema;
        record = null;
    }

    void leave() {
        schema = null;
        call++;
    }

    @Override
    public Record<?> getCurrentRecord() {
        if (record == null && schema != null) {
            record = new InputMessage(batch, call, value, schema).asRecord(channel);
        }
        return record;
    }

    @Override
    @SuppressWarnings("unchecked")
    public <X> OutputMessage<X> newOutputMessage(String topic, Schema<X> schema) {
        Schema<X> chosen = schema == null ? (Schema<X>) Schema.BYTES : schema;
        return new OutputMessage<>(channel, this::call, topic, chosen, schemas.declare(chosen));
    }

    @Override
    @SuppressWarnings("deprecation")
    public <X> CompletableFuture<Void> publish(String topic, X object, String schemaOrSerde) {
        List<Object> key = List.of(topic, object.getClass(), schemaOrSerde == null ? "" : schemaOrSerde);
        if (!publishSchemas.containsKey(key)) {
            Setup.Format format = new Setup.Format();
            format.topic = topic;
            format.schemaType = schemaOrSerde == null || schemaOrSerde.isEmpty() ? null : schemaOrSerde;
            format.schemaProperties = setup.customOutputs.getOrDefault(topic, format).schemaProperties;
            synchronized (channel) {
                channel.awaitBatch();
                try {
                    publishSchemas.put(key, schemas.choose(object.getClass(), format));
                } catch (ReflectiveOperationException error) {
                    throw new IllegalArgumentException("no schema type or SerDe is called " + schemaOrSerde, error);
                }
            }
        }
        return done(() -> newOutputMessage(topic, publishSchemas.get(key)).value(object).sendAsync());
    }

    @Override
    @SuppressWarnings("deprecation")
    public <X> CompletableFuture<Void> publish(String topic, X object) {
        return publish(topic, object, null);
    }

    @Override
    public <X> FunctionRecord.FunctionRecordBuilder<X> newOutputRecordBuilder(Schema<X> schema) {
        return FunctionRecord.from(this, schema);
    }

    @Override
    public Optional<Object> getUserConfigValue(String key) {
        Object configured = setup.userConfig.get(key);
        boolean namesVariable = configured instanceof String text && text.startsWith("$");
        return Optional.ofNullable(namesVariable ? System.getenv(configured.toString().substring(1)) : configured);
    }

    @Override
    public void putState(String key, ByteBuffer value) {
        // Like Pulsar, from the start of the buffer, so that one which was filled and not flipped works too.
        ByteBuffer whole = value.duplicate().position(0);
        byte[] bytes = new byte[whole.remaining()];
        whole.get(bytes);
        state.put(key, bytes);
    }

    @Override
    public ByteBuffer getState(String key) {
        byte[] bytes = state.get(key);
        return bytes == null ? null : ByteBuffer.wrap(Arrays.copyOf(bytes, bytes.length));
    }

    @Override
    public void recordMetric(String name, double value) {
        channel.queueInBatch(Channel.Frame.METRIC, out -> out.text(name).wide(Double.doubleToRawLongBits(value)));
    }

    @Override
    public void fatal(Throwable cause) {
        Host.die(channel, cause);
    }

    @Override
    public CompletableFuture<Void> putStateAsync(String key, ByteBuffer value) {
        return done(() -> putState(key, value));
    }

    @Override
    public CompletableFuture<Void> incrCounterAsync(String key, long amount) {
        return done(() -> incrCounter(key, amount));
    }

    @Override
    public Object getUserConfigValueOrDefault(String key, Object fallback) {
        return getUserConfigValue(key).orElse(fallback);
    }

    @Override
    public String getSecret(String name) {
        return Optional.ofNullable(setup.secrets.get(name)).map(Object::toString).orElse(null);
    }

    @Override
    public <X> ConsumerBuilder<X> newConsumerBuilder(Schema<X> schema) {
        throw unsupported("Context.newConsumerBuilder");
    }

    @Override
    public <X extends StateStore> X getStateStore(String tenant, String namespace, String name) {
        return getStateStore(name);
    }

    private static CompletableFuture<Void> done(Runnable action) {
        return completed(() -> {
            action.run();
            return null;
        });
    }

    private static <T> CompletableFuture<T> completed(Supplier<T> action) {
        return CompletableFuture.completedFuture(action.get());
    }

    @Override public void deleteState(String key) { state.put(key, null); }
    @Override public void incrCounter(String key, long amount) { state.add(key, amount); }
    @Override public long getCounter(String key) { return state.counter(key); }
    @Override public CompletableFuture<ByteBuffer> getStateAsync(String key) { return completed(() -> getState(key)); }
    @Override public CompletableFuture<Void> deleteStateAsync(String key) { return done(() -> deleteState(key)); }
    @Override public CompletableFuture<Long> getCounterAsync(String key) { return completed(() -> getCounter(key)); }

    @Override public Collection<String> getInputTopics() { return setup.inputs.keySet(); }
    @Override public String getOutputTopic() { return setup.output.topic == null ? "" : setup.output.topic; }
    @Override public String getTenant() { return setup.tenant; }
    @Override public String getNamespace() { return setup.namespace; }
    @Override public String getFunctionName() { return setup.name; }
    @Override public String getFunctionId() { return setup.id; }
    @Override public String getFunctionVersion() { return setup.version; }
    @Override public int getInstanceId() { return setup.instance; }
    @Override public int getNumInstances() { return setup.instances; }
    @Override public Logger getLogger() { return logger; }
    @Override public Map<String, Object> getUserConfigMap() { return setup.userConfig; }

    @Override
    public String getOutputSchemaType() {
        String serde = setup.output.serdeClassName == null ? "" : setup.output.serdeClassName;
        return setup.output.schemaType == null ? serde : setup.output.schemaType;
    }

    @Override public PulsarAdmin getPulsarAdmin() { throw unsupported("Context.getPulsarAdmin"); }
    @Override public PulsarClient getPulsarClient() { throw unsupported("Context.getPulsarClient"); }
    @Override public ClientBuilder getPulsarClientBuilder() { throw unsupported("Context.getPulsarClientBuilder"); }
    @Override public <X extends StateStore> X getStateStore(String name) { throw unsupported("Context.getStateStore"); }
}
