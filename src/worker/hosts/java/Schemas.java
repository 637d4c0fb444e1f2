package parkes.host;

import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.GenericObject;
import org.apache.pulsar.client.api.schema.SchemaDefinition;
import org.apache.pulsar.client.api.schema.SchemaInfoProvider;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;
import org.apache.pulsar.functions.api.SerDe;

/** Chooses the schema of each topic by Pulsar's rules, and declares schemas to the worker. */
final class Schemas {
    static final int NONE = -1;

    private final Channel channel;
    private final ClassLoader loader;
    private final Map<List<Object>, Integer> declared = new HashMap<>();

    Schemas(Channel channel, ClassLoader loader) {
        this.channel = channel;
        this.loader = loader;
    }

    @SuppressWarnings("unchecked")
    Schema<Object> choose(Class<?> type, Setup.Format format) throws ReflectiveOperationException {
        String configured = format.schemaType != null ? format.schemaType : format.serdeClassName;
        if (configured == null || configured.endsWith(".functions.api.utils.DefaultSerDe")) {
            return (Schema<Object>) create(infer(type, format.topic), type, format);
        }
        for (SchemaType kind : SchemaType.values()) {
            if (kind.name().equals(configured.toUpperCase(Locale.ROOT))) {
                return (Schema<Object>) create(kind, type, format);
            }
        }
        Object custom = Host.instantiate(loader.loadClass(configured));
        return custom instanceof SerDe ? new SerDeSchema((SerDe<Object>) custom) : (Schema<Object>) custom;
    }

    private SchemaType infer(Class<?> type, String topic) {
        if (type == byte[].class || type == ByteBuffer.class) {
            return SchemaType.NONE;
        } else if (GenericObject.class.isAssignableFrom(type)) {
            return SchemaType.AUTO_CONSUME;
        }
        SchemaInfo registered = topic == null ? null : fetch(topic, null);
        if (registered != null) {
            return registered.getType();
        } else if (type == String.class) {
            return SchemaType.STRING;
        } else if (com.google.protobuf.Message.class.isAssignableFrom(type)) {
            return SchemaType.PROTOBUF;
        }
        return type == KeyValue.class ? SchemaType.KEY_VALUE : SchemaType.JSON;
    }

    @SuppressWarnings({"unchecked", "rawtypes", "deprecation"})
    private static Schema<?> create(SchemaType kind, Class<?> type, Setup.Format format) {
        SchemaDefinition definition =
            SchemaDefinition.builder().withProperties(new HashMap<>(format.schemaProperties)).withPojo(type).build();
        return switch (kind) {
            case NONE, BYTES -> type == ByteBuffer.class ? Schema.BYTEBUFFER : Schema.BYTES;
            case AUTO, AUTO_CONSUME -> Schema.AUTO_CONSUME();
            case AVRO -> Schema.AVRO(definition);
            case JSON -> Schema.JSON(definition);
            case PROTOBUF -> Schema.PROTOBUF(definition);
            case PROTOBUF_NATIVE -> Schema.PROTOBUF_NATIVE(definition);
            case KEY_VALUE -> Schema.KV_BYTES();
            case AUTO_PUBLISH -> throw HostContext.unsupported("Schema type AUTO_PUBLISH");
            default -> Schema.getSchema(SchemaInfo.builder().name("").schema(new byte[0]).type(kind).build());
        };
    }

    /** The number by which the worker knows this schema. */
    int declare(Schema<?> schema) {
        SchemaInfo info = schema.getSchemaInfo();
        if (info == null || info.getType().getValue() <= 0) {
            return NONE;
        }
        synchronized (channel) {
            return declared.computeIfAbsent(List.of(info.getType(), ByteBuffer.wrap(info.getSchema())), key -> {
                int id = declared.size();
                channel.queue(Channel.Frame.DECLARE_SCHEMA, out -> out
                    .number(id).number(info.getType().getValue()).blob(info.getSchema()).pairs(info.getProperties()));
                return id;
            });
        }
    }

    /** Lets `schema` read what was written with other versions of the topic's schema. */
    void attach(Schema<?> schema, String topic) {
        schema.setSchemaInfoProvider(new SchemaInfoProvider() {
            @Override
            public CompletableFuture<SchemaInfo> getSchemaByVersion(byte[] version) {
                return CompletableFuture.completedFuture(fetch(topic, version));
            }

            @Override
            public CompletableFuture<SchemaInfo> getLatestSchema() {
                return getSchemaByVersion(null);
            }

            @Override
            public String getTopicName() {
                return topic;
            }
        });
    }

    private SchemaInfo fetch(String topic, byte[] version) {
        ByteBuffer reply = channel.ask(Channel.Frame.FETCH_SCHEMA, out -> out.text(topic).blob(version));
        int kind = reply.getInt();
        return kind <= 0 ? null : SchemaInfo.builder()
            .name(topic).type(SchemaType.valueOf(kind)).schema(Channel.blob(reply)).properties(Channel.pairs(reply))
            .build();
    }

    private record SerDeSchema(SerDe<Object> serde) implements Schema<Object> {
        @Override public byte[] encode(Object value) { return serde.serialize(value); }
        @Override public Object decode(byte[] bytes) { return serde.deserialize(bytes); }
        @Override public SchemaInfo getSchemaInfo() { return null; }
        @Override public Schema<Object> clone() { return this; }
    }
}
