import static org.apache.pulsar.client.api.SubscriptionType.*;
import static org.apache.pulsar.common.policies.data.BacklogQuota.RetentionPolicy.*;

import java.util.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.PulsarClientException.*;
import org.apache.pulsar.common.policies.data.*;

/** Policies take effect. The broker is expected to check quotas every second and expiry every minute, or sooner. */
class Limits extends Fixture {
    public void ttlExpiresTheBacklog() throws Exception {
        admin.topics().createSubscription(topic, "s", MessageId.earliest);
        admin.namespaces().setNamespaceMessageTTL(namespace, 1);
        publish(0, 5);
        eventually(130, 0L, () -> subscription().getMsgBacklog());
        eventually(5L, () -> subscription().getTotalMsgExpired());
    }

    public void retentionDecidesWhatOutlivesItsAck() throws Exception {
        admin.namespaces().setRetention(namespace, new RetentionPolicies(-1, -1));
        publish(0, 5);
        admin.topics().unload(topic);
        publish(5, 6);
        admin.topics().trimTopic(topic);
        equal(numbers(0, 6), readAll(reader()));
        admin.topicPolicies().setRetention(topic, new RetentionPolicies(0, 0));
        eventually(false, () -> {
            admin.topics().trimTopic(topic);
            return readAll(reader()).contains("0");
        });
    }

    public void aFullBacklogRefusesProducersUntilItDrains() throws Exception {
        admin.namespaces().setBacklogQuota(namespace,
                BacklogQuota.builder().limitSize(1000).retentionPolicy(producer_exception).build());
        admin.topics().createSubscription(topic, "s", MessageId.earliest);
        producer().create().send("x".repeat(2000));
        eventually(true, this::isBlocked);
        admin.topics().skipAllMessages(topic, "s");
        eventually(false, this::isBlocked);
    }

    boolean isBlocked() throws Exception {
        try {
            producer().create().close();
            return false;
        } catch (ProducerBlockedQuotaExceededException full) {
            return true;
        }
    }

    public void evictionDropsTheOldestBacklog() throws Exception {
        admin.topics().createSubscription(topic, "s", MessageId.earliest);
        admin.topicPolicies().setBacklogQuota(topic,
                BacklogQuota.builder().limitSize(1000).retentionPolicy(consumer_backlog_eviction).build());
        publish(0, 200);
        eventually(true, () -> subscription().getMsgBacklog() < 100);
        check(!receive(consumer(Exclusive).subscribe()).getValue().equals("0"), "the oldest message stayed");
    }

    public void aPublishRateSlowsProducers() throws Exception {
        admin.namespaces().setPublishRate(namespace, new PublishRate(10, -1));
        Producer<String> producer = producer().create();
        long start = System.currentTimeMillis();
        for (String n : numbers(0, 45)) {
            producer.send(n);
        }
        check(System.currentTimeMillis() - start > 2000, "45 messages went at over twice the rate");
    }

    public void dispatchRatesSlowConsumers() throws Exception {
        var rate = DispatchRate.builder().dispatchThrottlingRateInMsg(10).dispatchThrottlingRateInByte(-1)
                .ratePeriodInSecond(1).build();
        admin.namespaces().setSubscriptionDispatchRate(namespace, rate);
        publish(0, 60);
        for (SubscriptionType type : List.of(Shared, Key_Shared, Exclusive)) {
            long start = System.currentTimeMillis();
            try (var consumer = consumer(type).subscriptionName(type.name()).receiverQueueSize(4).subscribe()) {
                equal(numbers(0, 50), values(receive(consumer, 50)));
            }
            check(System.currentTimeMillis() - start > 2000, type + " got 50 messages at over twice the rate");
            // The later rounds are held back by the topic's rate instead.
            admin.namespaces().setDispatchRate(namespace, rate);
            admin.namespaces().removeSubscriptionDispatchRate(namespace);
        }
    }

    public void aNamespaceLimitsItsTopicsAndDelays() throws Exception {
        admin.namespaces().setMaxTopicsPerNamespace(namespace, 2);
        admin.namespaces().setDelayedDeliveryMessages(namespace,
                DelayedDeliveryPolicies.builder().active(true).tickTime(1000).maxDeliveryDelayInMillis(5000).build());
        Producer<String> producer = producer().create();
        refused(412, () -> admin.topics().createPartitionedTopic(topic + "p", 2));
        producer.newMessage().value("soon").deliverAfter(1, SECONDS).send();
        fails(NotAllowedException.class, () -> producer.newMessage().value("late").deliverAfter(60, SECONDS).send());
    }

    public void anUnusedSubscriptionExpires() throws Exception {
        admin.namespaces().setSubscriptionExpirationTime(namespace, 1);
        consumer(Shared).subscriptionName("left").subscribe().close();
        consumer(Shared).subscribe();
        eventually(140, List.of("s"), () -> admin.topics().getSubscriptions(topic));
    }

    public void theUnackedLimitBlocksAConsumer() throws Exception {
        admin.namespaces().setMaxUnackedMessagesPerConsumer(namespace, 10);
        publish(0, 100);
        var consumer = consumer(Shared).receiverQueueSize(2).subscribe();
        List<Message<String>> held = receive(consumer, 10);
        for (Message<String> more; (more = consumer.receive(1, SECONDS)) != null; ) {
            held.add(more);
        }
        check(held.size() <= 12, "it got " + held.size());
        check(subscription().getConsumers().get(0).isBlockedConsumerOnUnackedMsgs(), "it is not shown as blocked");
        consumer.acknowledge(held.stream().map(Message::getMessageId).toList());
        equal("" + held.size(), receive(consumer).getValue());
    }

    public void producersAndConsumersAreCounted() throws Exception {
        admin.namespaces().setMaxProducersPerTopic(namespace, 1);
        admin.namespaces().setMaxConsumersPerSubscription(namespace, 1);
        producer().create();
        consumer(Shared).subscribe();
        fails(ProducerBusyException.class, () -> producer().create());
        fails(ConsumerBusyException.class, () -> consumer(Shared).subscribe());
    }

    public void autoCreationFollowsTheNamespace() throws Exception {
        admin.namespaces().setAutoTopicCreation(namespace, AutoTopicCreationOverride.builder()
                .allowAutoTopicCreation(true).topicType("partitioned").defaultNumPartitions(3).build());
        producer().create();
        equal(3, admin.topics().getPartitionedTopicMetadata(topic).partitions);
        admin.namespaces().setAutoTopicCreation(namespace,
                AutoTopicCreationOverride.builder().allowAutoTopicCreation(false).build());
        eventually(true, () -> client.getPartitionsForTopic(topic + UUID.randomUUID(), true)
                .handle((found, error) -> error != null).get());
        fails(TopicDoesNotExistException.class, () -> producer().topic(topic + "-missing").create());
    }
}
