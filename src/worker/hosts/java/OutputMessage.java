package parkes.host;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.IntSupplier;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.TypedMessageBuilder;

/** A message that the worker publishes once its call has returned. Its id is not known before then. */
@SuppressWarnings("serial")
final class OutputMessage<T> implements TypedMessageBuilder<T> {
    private final Channel channel;
    private final IntSupplier call;
    private final String topic;
    private final Schema<T> schema;
    private final int schemaId;
    private final Map<String, String> properties = new LinkedHashMap<>();
    private byte[] payload = new byte[0];
    private String key;
    private byte[] orderingKey;
    private long eventTime;
    private long deliverAt;

    OutputMessage(Channel channel, IntSupplier call, String topic, Schema<T> schema, int schemaId) {
        this.channel = channel;
        this.call = call;
        this.topic = Objects.requireNonNull(topic, "the message has no topic");
        this.schema = schema;
        this.schemaId = schemaId;
    }

    /** A call's result also names the input that it came from. */
    void publish(boolean isResult) {
        channel.queueInBatch(Channel.Frame.PUBLISH, out -> out
            .number(call.getAsInt()).flag(isResult).number(schemaId).wide(eventTime).wide(deliverAt)
            .text(topic).text(key).blob(orderingKey).pairs(properties).blob(payload));
    }

    @Override
    public MessageId send() {
        publish(false);
        return MessageId.earliest;
    }

    @Override
    public CompletableFuture<MessageId> sendAsync() {
        return CompletableFuture.completedFuture(send());
    }

    @Override
    public TypedMessageBuilder<T> key(String key) {
        this.key = key;
        return this;
    }

    @Override
    public TypedMessageBuilder<T> orderingKey(byte[] orderingKey) {
        this.orderingKey = orderingKey;
        return this;
    }

    @Override
    public TypedMessageBuilder<T> value(T value) {
        payload = value == null ? null : schema.encode(value);
        return this;
    }

    @Override
    public TypedMessageBuilder<T> property(String name, String value) {
        properties.put(Objects.requireNonNull(name, "property name"), Objects.requireNonNull(value, name));
        return this;
    }

    @Override
    public TypedMessageBuilder<T> properties(Map<String, String> properties) {
        properties.forEach(this::property);
        return this;
    }

    @Override
    public TypedMessageBuilder<T> eventTime(long timestamp) {
        eventTime = timestamp;
        return this;
    }

    @Override
    public TypedMessageBuilder<T> deliverAt(long timestamp) {
        deliverAt = timestamp;
        return this;
    }

    @Override
    public TypedMessageBuilder<T> deliverAfter(long delay, TimeUnit unit) {
        return deliverAt(System.currentTimeMillis() + unit.toMillis(delay));
    }

    @Override
    @SuppressWarnings("unchecked")
    public TypedMessageBuilder<T> loadConf(Map<String, Object> config) {
        config.forEach((name, value) -> {
            switch (name) {
                case CONF_KEY -> key((String) value);
                case CONF_PROPERTIES -> properties((Map<String, String>) value);
                case CONF_EVENT_TIME -> eventTime((Long) value);
                case CONF_DELIVERY_AT -> deliverAt((Long) value);
                case CONF_DELIVERY_AFTER_SECONDS -> deliverAfter((Long) value, TimeUnit.SECONDS);
                default -> throw HostContext.unsupported("TypedMessageBuilder.loadConf with " + name);
            }
        });
        return this;
    }

    @Override
    public TypedMessageBuilder<T> keyBytes(byte[] key) {
        throw HostContext.unsupported("TypedMessageBuilder.keyBytes");
    }

    @Override
    public TypedMessageBuilder<T> sequenceId(long sequenceId) {
        throw HostContext.unsupported("TypedMessageBuilder.sequenceId");
    }

    @Override
    public TypedMessageBuilder<T> replicationClusters(List<String> clusters) {
        throw HostContext.unsupported("TypedMessageBuilder.replicationClusters");
    }

    @Override
    public TypedMessageBuilder<T> disableReplication() {
        return this;
    }
}
