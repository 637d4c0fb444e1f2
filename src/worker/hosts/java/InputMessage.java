package parkes.host;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.Map;
import java.util.Optional;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.impl.BatchMessageIdImpl;
import org.apache.pulsar.client.impl.MessageIdImpl;
import org.apache.pulsar.common.api.EncryptionContext;
import org.apache.pulsar.functions.api.Record;

/** One input, made only for functions that ask for their current record. */
final class InputMessage implements Message<Object> {
    private static final int ENTRY_BITS = 28;

    private final Batch batch;
    private final int index;
    private final Object value;
    private final Schema<Object> schema;
    private final long ledger;
    private final long entry;
    private final int partition;
    private final int batchIndex;
    private final long eventTime;
    private final long publishTime;
    private final long sequenceId;
    private final int redeliveryCount;
    private final String producerName;
    private final String key;
    private final byte[] orderingKey;
    private final Map<String, String> properties;

    InputMessage(Batch batch, int index, Object value, Schema<Object> schema) {
        this.batch = batch;
        this.index = index;
        this.value = value;
        this.schema = schema;
        ByteBuffer details = batch.details(index);
        ledger = details.getLong();
        entry = details.getLong();
        partition = details.getInt();
        batchIndex = details.getInt();
        eventTime = details.getLong();
        publishTime = details.getLong();
        sequenceId = details.getLong();
        redeliveryCount = details.getInt();
        producerName = Channel.text(details);
        key = Channel.text(details);
        orderingKey = Channel.blob(details);
        properties = Collections.unmodifiableMap(Channel.pairs(details));
    }

    Record<Object> asRecord(Channel channel) {
        return new Record<>() {
            @Override public Object getValue() { return value; }
            @Override public Schema<Object> getSchema() { return schema; }
            @Override public Optional<String> getTopicName() { return Optional.of(batch.source(index).topic()); }
            @Override public Optional<String> getKey() { return Optional.ofNullable(key); }
            @Override public Optional<Long> getEventTime() { return Optional.of(eventTime).filter(time -> time != 0); }
            @Override public Optional<Integer> getPartitionIndex() { return Optional.of(partition); }
            @Override public Optional<String> getPartitionId() { return getTopicName().map(t -> t + "-" + partition); }
            @Override public Optional<Long> getRecordSequence() { return Optional.of(ledger << ENTRY_BITS | entry); }
            @Override public Map<String, String> getProperties() { return properties; }
            @Override public Optional<Message<Object>> getMessage() { return Optional.of(InputMessage.this); }
            @Override public void ack() { settle(true); }
            @Override public void fail() { settle(false); }

            private void settle(boolean succeeded) {
                channel.queueInBatch(Channel.Frame.SETTLE, out -> out.wide(batch.firstTicket + index).flag(succeeded));
            }
        };
    }

    @Override
    public MessageId getMessageId() {
        return batchIndex < 0
            ? new MessageIdImpl(ledger, entry, partition)
            : new BatchMessageIdImpl(ledger, entry, partition, batchIndex);
    }

    @Override public Map<String, String> getProperties() { return properties; }
    @Override public boolean hasProperty(String name) { return properties.containsKey(name); }
    @Override public String getProperty(String name) { return properties.get(name); }
    @Override public byte[] getData() { return batch.source(index).isNull() ? null : batch.payload(index); }
    @Override public int size() { return batch.payload(index).length; }
    @Override public Object getValue() { return value; }
    @Override public long getPublishTime() { return publishTime; }
    @Override public long getEventTime() { return eventTime; }
    @Override public long getSequenceId() { return sequenceId; }
    @Override public String getProducerName() { return producerName; }
    @Override public boolean hasKey() { return key != null; }
    @Override public String getKey() { return key; }
    @Override public boolean hasBase64EncodedKey() { return false; }
    @Override public byte[] getKeyBytes() { return key == null ? null : key.getBytes(StandardCharsets.UTF_8); }
    @Override public boolean hasOrderingKey() { return orderingKey != null; }
    @Override public byte[] getOrderingKey() { return orderingKey; }
    @Override public String getTopicName() { return batch.source(index).topic(); }
    @Override public Optional<EncryptionContext> getEncryptionCtx() { return Optional.empty(); }
    @Override public int getRedeliveryCount() { return redeliveryCount; }
    @Override public byte[] getSchemaVersion() { return batch.source(index).schemaVersion(); }
    @Override public Optional<Schema<?>> getReaderSchema() { return Optional.of(schema); }
    @Override public boolean isReplicated() { return false; }
    @Override public String getReplicatedFrom() { return null; }
    @Override public void release() { }
    @Override public boolean hasBrokerPublishTime() { return false; }
    @Override public Optional<Long> getBrokerPublishTime() { return Optional.empty(); }
    @Override public boolean hasIndex() { return false; }
    @Override public Optional<Long> getIndex() { return Optional.empty(); }

    // Not marked as an override, since the API has it only from 4.1 on.
    public Optional<byte[]> getSchemaId() { return Optional.empty(); }
}
