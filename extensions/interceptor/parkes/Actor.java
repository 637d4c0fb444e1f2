package parkes;

import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.pulsar.broker.service.Consumer;
import org.apache.pulsar.broker.service.Producer;
import org.apache.pulsar.broker.service.ServerCnx;
import org.apache.pulsar.broker.service.Topic;
import org.apache.pulsar.broker.service.TransportCnx;
import org.apache.pulsar.broker.service.persistent.PersistentSubscription;

/** Whom events are about. It holds only text, so that history does not keep the broker's objects alive. */
final class Actor {
    /** A client chooses its metadata, up to the size of a frame. */
    private static final int MAX_TEXT = 1024;
    private static final int MAX_METADATA_PAIRS = 16;

    final long id;
    final Map<String, Object> fields = new LinkedHashMap<>();
    /** It uses one of Pulsar's own topics. */
    boolean isInternal;
    /** Roughly, the memory that it holds. */
    int bytes = 1024;
    /** How many of the journal's runs are about it. */
    int uses;

    Actor(long id, Object source) {
        this.id = id;
        if (source instanceof Producer producer) {
            client(producer.getCnx(), producer.getTopic(), producer.getProducerName(), producer.getMetadata());
            fields.put("accessMode", producer.getAccessMode().getValue());
        } else if (source instanceof Consumer consumer) {
            var subscription = consumer.getSubscription();
            client(consumer.cnx(), subscription.getTopic(), consumer.consumerName(), consumer.getMetadata());
            fields.put("subscription", text(subscription.getName()));
            fields.put("subType", consumer.subType().getValue());
            fields.put("priority", consumer.getPriorityLevel());
            fields.put("durable", !(subscription instanceof PersistentSubscription it) || it.getCursor().isDurable());
        } else {
            connection((ServerCnx) source);
        }
    }

    private void client(TransportCnx connection, Topic topic, String name, Map<String, String> metadata) {
        connection(connection);
        isInternal = topic.isSystemTopic();
        bytes += topic.getName().length();
        fields.put("topic", topic.getName());
        fields.put("name", text(name));
        Map<String, String> copy = new LinkedHashMap<>();
        metadata.entrySet().stream().limit(MAX_METADATA_PAIRS)
                .forEach(pair -> copy.put(text(pair.getKey()), text(pair.getValue())));
        fields.put("metadata", copy);
    }

    private void connection(TransportCnx connection) {
        fields.put("address", text(connection.clientSourceAddressAndPort()));
        fields.put("version", text(connection.getClientVersion()));
        fields.put("protocol", connection instanceof ServerCnx it ? it.getRemoteEndpointProtocolVersion() : 0);
    }

    private String text(String text) {
        String kept = text == null ? "" : text.substring(0, Math.min(text.length(), MAX_TEXT));
        kept = kept.length() < MAX_TEXT || !Character.isHighSurrogate(kept.charAt(MAX_TEXT - 1))
                ? kept : kept.substring(0, MAX_TEXT - 1);
        bytes += 64 + 2 * kept.length();
        return kept;
    }
}
