import static org.apache.pulsar.common.policies.data.SchemaCompatibilityStrategy.*;

import com.google.protobuf.Duration;
import com.google.protobuf.Timestamp;
import java.nio.ByteBuffer;
import java.util.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.PulsarClientException.IncompatibleSchemaException;
import org.apache.pulsar.client.api.schema.*;
import org.apache.pulsar.common.schema.*;

/** The schema registry. */
class Schemas extends Fixture {
    public static class Score {
        public String player = "ann";
    }

    public static class ScoreWithTeam {
        public String player = "bob";
        public String team = "red";
    }

    /** A primitive field has no default, so this cannot read a plain score. */
    public static class ScoreWithPoints {
        public String player = "cy";
        public int points = 3;
    }

    <T> Producer<T> producer(Schema<T> schema) throws Exception {
        return client.newProducer(schema).topic(topic).create();
    }

    <T> Consumer<T> consumer(Schema<T> schema) throws Exception {
        return client.newConsumer(schema).topic(topic).subscriptionName(UUID.randomUUID().toString())
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
    }

    static long version(Message<?> message) {
        return ByteBuffer.wrap(message.getSchemaVersion()).getLong();
    }

    public void avroEvolvesAndOldMessagesStayReadable() throws Exception {
        producer(Schema.AVRO(Score.class)).send(new Score());
        producer(Schema.AVRO(ScoreWithTeam.class)).send(new ScoreWithTeam());
        producer(Schema.AVRO(Score.class)).send(new Score());
        fails(IncompatibleSchemaException.class, () -> producer(Schema.AVRO(ScoreWithPoints.class)));
        fails(IncompatibleSchemaException.class, () -> consumer(Schema.AVRO(ScoreWithPoints.class)));
        var messages = receive(consumer(Schema.AVRO(ScoreWithTeam.class)), 3);
        equal(List.of(0L, 1L, 0L), messages.stream().map(Schemas::version).toList());
        equal("red", messages.get(1).getValue().team);
        equal("ann", receive(consumer(Schema.AUTO_CONSUME())).getValue().getField("player"));
    }

    public void theStrategyIsTheNamespaces() throws Exception {
        admin.namespaces().setSchemaCompatibilityStrategy(namespace, FORWARD);
        equal(FORWARD, admin.namespaces().getSchemaCompatibilityStrategy(namespace));
        producer(Schema.JSON(Score.class));
        producer(Schema.JSON(ScoreWithPoints.class));
        fails(IncompatibleSchemaException.class, () -> producer(Schema.JSON(ScoreWithTeam.class)));
        equal(2, admin.schemas().getAllSchemas(topic).size());
    }

    public void primitivesCannotChangeType() throws Exception {
        producer(Schema.INT64).send(7L);
        fails(IncompatibleSchemaException.class, () -> producer(Schema.STRING));
        fails(IncompatibleSchemaException.class, () -> consumer(Schema.DOUBLE));
        producer(Schema.BYTES);
        equal(7L, receive(consumer(Schema.AUTO_CONSUME())).getValue().getNativeObject());
    }

    public void protobufOfBothKinds() throws Exception {
        Duration minute = Duration.newBuilder().setSeconds(60).build();
        producer(Schema.PROTOBUF(Duration.class)).send(minute);
        equal(minute, receive(consumer(Schema.PROTOBUF(Duration.class))).getValue());
        topic += "-native";
        producer(Schema.PROTOBUF_NATIVE(Duration.class)).send(minute);
        fails(IncompatibleSchemaException.class, () -> producer(Schema.PROTOBUF_NATIVE(Timestamp.class)));
        equal(60L, receive(consumer(Schema.AUTO_CONSUME())).getValue().getField("seconds"));
    }

    public void keyValueIsCheckedByItsHalves() throws Exception {
        var schema = Schema.KeyValue(Schema.INT32, Schema.AVRO(Score.class), KeyValueEncodingType.SEPARATED);
        producer(schema).send(new KeyValue<>(1, new Score()));
        fails(IncompatibleSchemaException.class, () -> producer(
                Schema.KeyValue(Schema.INT32, Schema.AVRO(ScoreWithPoints.class), KeyValueEncodingType.SEPARATED)));
        equal(1, receive(consumer(schema)).getValue().getKey());
        equal(schema.getSchemaInfo().getSchema(), admin.schemas().getSchemaInfo(topic).getSchema());
        admin.schemas().createSchema(topic + "-copy", schema.getSchemaInfo());
        equal(schema.getSchemaInfo().getSchema(), admin.schemas().getSchemaInfo(topic + "-copy").getSchema());
    }

    public void oneProducerSendsSeveralVersions() throws Exception {
        admin.topics().createPartitionedTopic(topic, 2);
        Producer<Score> producer = producer(Schema.AVRO(Score.class));
        producer.newMessage(Schema.AVRO(ScoreWithTeam.class)).value(new ScoreWithTeam()).send();
        equal(1L, version(receive(consumer(Schema.AUTO_CONSUME()))));
        equal(2, admin.schemas().getAllSchemas(topic).size());
    }

    public void aConsumerRegistersTheFirstSchema() throws Exception {
        consumer(Schema.JSON(Score.class));
        equal(SchemaType.JSON, admin.schemas().getSchemaInfo(topic).getType());
    }

    public void aNamespaceCanLockItsSchemas() throws Exception {
        admin.namespaces().setSchemaValidationEnforced(namespace, true);
        admin.namespaces().setIsAllowAutoUpdateSchema(namespace, false);
        admin.schemas().createSchema(topic, Schema.AVRO(Score.class).getSchemaInfo());
        producer(Schema.AVRO(Score.class));
        fails(IncompatibleSchemaException.class, () -> producer(Schema.AVRO(ScoreWithTeam.class)));
        fails(IncompatibleSchemaException.class, () -> producer(Schema.BYTES));
    }

    public void theAdminApiKeepsVersions() throws Exception {
        SchemaInfo first = Schema.AVRO(Score.class).getSchemaInfo();
        SchemaInfo second = Schema.AVRO(ScoreWithTeam.class).getSchemaInfo();
        SchemaInfo unfit = Schema.AVRO(ScoreWithPoints.class).getSchemaInfo();
        refused(404, () -> admin.schemas().getSchemaInfo(topic));
        admin.schemas().createSchema(topic, first);
        check(admin.schemas().testCompatibility(topic, second).isCompatibility(), "the second is said not to fit");
        admin.schemas().createSchema(topic, second);
        refused(409, () -> admin.schemas().createSchema(topic, unfit));
        equal(1L, admin.schemas().getSchemaInfoWithVersion(topic).getVersion());
        equal(0L, admin.schemas().getVersionBySchema(topic, first));
        equal(first.getSchema(), admin.schemas().getSchemaInfo(topic, 0).getSchema());
        equal(first.getProperties(), admin.schemas().getSchemaInfo(topic, 0).getProperties());
        admin.schemas().deleteSchema(topic);
        refused(404, () -> admin.schemas().getSchemaInfo(topic));
        admin.schemas().createSchema(topic, unfit);
    }
}
