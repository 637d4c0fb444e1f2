import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.api.*;

/** Acknowledgement and redelivery. */
class Acks extends Fixture {
    public void holesOutliveAnUnload() throws Exception {
        List<MessageId> ids = publish(0, 8);
        try (var consumer = consumer(Shared).subscribe()) {
            receive(consumer, 8);
            consumer.acknowledge(ids.get(1));
            consumer.acknowledge(List.of(ids.get(3), ids.get(4), ids.get(7)));
            consumer.acknowledge(ids.get(1));
            eventually(4L, () -> subscription().getMsgBacklog());
        }
        admin.topics().unload(topic);
        expectOnly(List.of("0", "2", "5", "6"), consumer(Shared).subscribe());
    }

    public void cumulativeReachesIntoABatch() throws Exception {
        publish(0, 2);
        publishBatch(2, 8);
        try (var consumer = consumer(Exclusive).enableBatchIndexAcknowledgment(true).subscribe()) {
            consumer.acknowledgeCumulative(receive(consumer, 8).get(4));
        }
        expectOnly(numbers(5, 8), consumer(Exclusive).enableBatchIndexAcknowledgment(true).subscribe());
    }

    public void batchIndexesAreAckedSingly() throws Exception {
        publishBatch(0, 70);
        try (var consumer = consumer(Shared).enableBatchIndexAcknowledgment(true).subscribe()) {
            for (Message<String> message : receive(consumer, 70)) {
                if (!Set.of("1", "66").contains(message.getValue())) {
                    consumer.acknowledge(message);
                }
            }
            eventually(2L, () -> subscription().getUnackedMessages());
        }
        var consumer = consumer(Shared).enableBatchIndexAcknowledgment(true).subscribe();
        for (Message<String> message : expectOnly(List.of("1", "66"), consumer)) {
            consumer.acknowledge(message);
        }
        eventually(0L, () -> subscription().getMsgBacklog());
    }

    public void eachNackRaisesTheRedeliveryCount() throws Exception {
        var consumer = consumer(Shared).negativeAckRedeliveryDelay(50, MILLIS).subscribe();
        publish(0, 1);
        for (int count = 0; count < 3; count++) {
            Message<String> message = receive(consumer);
            equal(count, message.getRedeliveryCount());
            consumer.negativeAcknowledge(message);
        }
    }

    public void anAckTimeoutRedelivers() throws Exception {
        var consumer = consumer(Key_Shared).ackTimeout(1, SECONDS).subscribe();
        publish(0, 1);
        equal(List.of(0, 1), receive(consumer, 2).stream().map(Message::getRedeliveryCount).toList());
    }

    public void exclusiveRewindsUnderANewEpoch() throws Exception {
        var consumer = consumer(Exclusive).subscribe();
        publish(0, 6);
        consumer.acknowledgeCumulative(receive(consumer, 6).get(1));
        for (int round = 0; round < 2; round++) {
            consumer.redeliverUnacknowledgedMessages();
            equal(0, expectOnly(numbers(2, 6), consumer).get(0).getRedeliveryCount());
        }
    }
}
