import static org.apache.pulsar.client.api.SubscriptionType.Shared;

import com.fasterxml.jackson.databind.*;
import java.util.*;
import org.apache.pulsar.client.api.*;

/** Retry and dead-letter topics, and on Parkes the trace that follows a message through them. */
class Retries extends Fixture {
    /** The message's topics, less the case's own name, each with the outcome on the subscription `s`. */
    void expectTrace(String option, Object value, String... expected) throws Exception {
        if (System.getenv("PARKES_DATA_DIR") == null) {
            return;
        }
        var command = new ProcessBuilder(System.getenv("PARKES_BIN"), "trace", topic, option, value.toString(), "-o", "json");
        eventually(List.of(expected), () -> {
            List<String> hops = new ArrayList<>();
            for (JsonNode message : new ObjectMapper().readTree(command.start().getInputStream()).path("messages")) {
                String hop = message.get("topic").asText().substring(topic.length()).replaceAll("-partition-\\d", "");
                for (JsonNode fate : message.get("subscriptions")) {
                    hop += fate.get("subscription").asText().equals("s") ? " " + fate.get("outcome").asText() : "";
                }
                hops.add(hop.trim());
            }
            return hops;
        });
    }

    public void aPoisonMessageGoesToTheDeadLetterTopic() throws Exception {
        var policy = DeadLetterPolicy.builder().maxRedeliverCount(1).deadLetterTopic(topic + "-dead")
                .initialSubscriptionName("audit").build();
        var consumer = consumer(Shared).negativeAckRedeliveryDelay(50, MILLIS).deadLetterPolicy(policy).subscribe();
        MessageId id = publish(0, 1).get(0);
        consumer.negativeAcknowledge(receive(consumer));
        consumer.negativeAcknowledge(receive(consumer));
        eventually(0L, () -> subscription().getMsgBacklog());
        var audit = client.newConsumer(Schema.STRING).topic(topic + "-dead").subscriptionName("audit").subscribe();
        expectOnly(List.of("0"), audit);
        expectTrace("--id", id, "dead_lettered", "-dead");
    }

    public void reconsumeLaterGoesThroughTheRetryTopic() throws Exception {
        admin.topics().createPartitionedTopic(topic, 3);
        var consumer = consumer(Shared).enableRetry(true).subscribe();
        MessageId id = publish(2, 3).get(0);
        consumer.reconsumeLater(receive(consumer), 1, SECONDS);
        Message<String> retried = receive(consumer);
        equal(topic + "-s-RETRY", retried.getTopicName());
        equal("1", retried.getProperty("RECONSUMETIMES"));
        consumer.acknowledge(retried);
        expectTrace("--id", id, "retried", "-s-RETRY acked");
    }

    public void theLastRetryOfOneMessageOfABatchIsADeadLetter() throws Exception {
        var policy = DeadLetterPolicy.builder().maxRedeliverCount(2).build();
        var consumer = consumer(Shared).enableRetry(true).deadLetterPolicy(policy).subscribe();
        List<MessageId> ids = publishBatch(0, 2);
        consumer.acknowledgeAsync(receive(consumer));
        for (int attempt = 0; attempt < 3; attempt++) {
            consumer.reconsumeLater(receive(consumer), 10, MILLIS);
        }
        equal(List.of("1"), readAll(client.newReader(Schema.STRING).topic(topic + "-s-DLQ").startMessageId(MessageId.earliest)));
        expectTrace("--id", ids.get(0), "acked");
        expectTrace("--id", ids.get(1), "retried", "-s-RETRY retried", "-s-RETRY dead_lettered", "-s-DLQ");
    }

    public void aRetryThatIsRefusedIsADeadLetterUnderAnyNames() throws Exception {
        var policy = DeadLetterPolicy.builder().maxRedeliverCount(1).retryLetterTopic(topic + "-again")
                .deadLetterTopic(topic + "-dead").build();
        var consumer = consumer(Shared).enableRetry(true).negativeAckRedeliveryDelay(50, MILLIS).deadLetterPolicy(policy)
                .subscribe();
        var dead = client.newConsumer(Schema.STRING).topic(topic + "-dead").subscriptionName("audit").subscribe();
        publish(0, 1);
        consumer.reconsumeLater(receive(consumer), 10, MILLIS);
        consumer.negativeAcknowledge(receive(consumer));
        consumer.negativeAcknowledge(receive(consumer));
        equal("0", receive(dead).getValue());
        expectTrace("--key", "0", "retried", "-again dead_lettered", "-dead");
    }
}
