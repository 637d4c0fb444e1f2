import static org.apache.pulsar.client.api.SubscriptionType.*;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.common.policies.data.*;

/** The admin client's view of the broker. */
class Admin extends Fixture {
    public void theBrokerDescribesItself() throws Exception {
        admin.brokers().healthcheck();
        equal(List.of("standalone"), admin.clusters().getClusters());
        equal(SERVICE_URL, admin.clusters().getCluster("standalone").getBrokerServiceUrl().replace("localhost", "127.0.0.1"));
        equal(List.of(admin.brokers().getLeaderBroker().getBrokerId()), admin.brokers().getActiveBrokers());
        equal(SERVICE_URL, admin.lookups().lookupTopic(topic));
    }

    public void tenantsHoldNamespacesThatHoldTopics() throws Exception {
        String tenant = "tenant-" + UUID.randomUUID();
        TenantInfo info = TenantInfo.builder().allowedClusters(Set.of("standalone")).adminRoles(Set.of()).build();
        refused(404, () -> admin.namespaces().createNamespace(tenant + "/n"));
        admin.tenants().createTenant(tenant, info);
        refused(409, () -> admin.tenants().createTenant(tenant, info));
        equal(info, admin.tenants().getTenantInfo(tenant));
        admin.namespaces().createNamespace(tenant + "/n");
        refused(409, () -> admin.namespaces().createNamespace(tenant + "/n"));
        equal(List.of(tenant + "/n"), admin.namespaces().getNamespaces(tenant));
        admin.topics().createNonPartitionedTopic(tenant + "/n/t");
        refused(409, () -> admin.tenants().deleteTenant(tenant));
        refused(409, () -> admin.namespaces().deleteNamespace(tenant + "/n"));
        admin.topics().delete(tenant + "/n/t");
        admin.namespaces().deleteNamespace(tenant + "/n");
        admin.tenants().deleteTenant(tenant);
        check(!admin.tenants().getTenants().contains(tenant), "the tenant is still listed");
    }

    public void topicsAreCreatedListedAndDeleted() throws Exception {
        String parted = topic + "p";
        refused(404, () -> admin.topics().getStats(topic));
        admin.topics().createNonPartitionedTopic(topic, Map.of("team", "red"));
        refused(409, () -> admin.topics().createNonPartitionedTopic(topic));
        refused(409, () -> admin.topics().createPartitionedTopic(topic, 2));
        equal(Map.of("team", "red"), admin.topics().getProperties(topic));
        admin.topics().createPartitionedTopic(parted, 2);
        refused(422, () -> admin.topics().updatePartitionedTopic(parted, 1));
        refused(405, () -> admin.topics().terminateTopic(parted));
        equal(Set.of(topic, parted + "-partition-0", parted + "-partition-1"),
                Set.copyOf(admin.topics().getList(namespace)));
        equal(List.of(parted), admin.topics().getPartitionedTopicList(namespace));
        Producer<String> producer = producer().create();
        refused(412, () -> admin.topics().delete(topic));
        producer.close();
        admin.topics().delete(topic);
        admin.topics().deletePartitionedTopic(parted);
        refused(404, () -> admin.topics().delete(topic));
        equal(List.of(), admin.namespaces().getTopics(namespace));
    }

    public void topicPoliciesOverrideTheNamespaces() throws Exception {
        admin.topics().createNonPartitionedTopic(topic);
        var policies = admin.topicPolicies();
        equal(null, admin.namespaces().getNamespaceMessageTTL(namespace));
        admin.namespaces().setNamespaceMessageTTL(namespace, 600);
        admin.namespaces().setRetention(namespace, new RetentionPolicies(10, 20));
        Policies all = admin.namespaces().getPolicies(namespace);
        equal(600, all.message_ttl_in_seconds);
        equal(new RetentionPolicies(10, 20), all.retention_policies);
        equal(null, policies.getMessageTTL(topic));
        eventually(600, () -> policies.getMessageTTL(topic, true));
        policies.setMessageTTL(topic, 60);
        eventually(60, () -> policies.getMessageTTL(topic, true));
        policies.removeMessageTTL(topic);
        eventually(null, () -> policies.getMessageTTL(topic));
        policies.setDeduplicationStatus(topic, true);
        eventually(true, () -> policies.getDeduplicationStatus(topic));
        policies.setPublishRate(topic, new PublishRate(5, 500));
        eventually(new PublishRate(5, 500), () -> policies.getPublishRate(topic));
        refused(412, () -> admin.namespaces().setNamespaceMessageTTL(namespace, -1));
        refused(400, () -> admin.namespaces().setRetention(namespace, new RetentionPolicies(0, 5)));
    }

    public void aBacklogQuotaMustFitInTheRetention() throws Exception {
        BacklogQuota quota = BacklogQuota.builder().limitSize(2 << 20)
                .retentionPolicy(BacklogQuota.RetentionPolicy.producer_request_hold).build();
        admin.namespaces().setBacklogQuota(namespace, quota);
        var stored = admin.namespaces().getBacklogQuotaMap(namespace).get(BacklogQuota.BacklogQuotaType.destination_storage);
        equal(List.of(quota.getLimitSize(), quota.getPolicy()), List.of(stored.getLimitSize(), stored.getPolicy()));
        refused(412, () -> admin.namespaces().setRetention(namespace, new RetentionPolicies(10, 1)));
        admin.namespaces().removeBacklogQuota(namespace);
        equal(Map.of(), admin.namespaces().getBacklogQuotaMap(namespace));
    }

    public void statsCountWhatHappened() throws Exception {
        var consumer = consumer(Shared).consumerName("c").property("app", "x").subscriptionProperties(Map.of("k", "v"))
                .subscribe();
        producer().producerName("p").create();
        publish(0, 2);
        publishBatch(2, 6);
        consumer.acknowledge(receive(consumer, 6).get(0));
        TopicStats stats = admin.topics().getStats(topic, true);
        equal(List.of(6L, 6L), List.of(stats.getMsgInCounter(), stats.getMsgOutCounter()));
        check(stats.getStorageSize() > 0 && stats.getBytesInCounter() > 0, "no bytes are counted");
        equal(List.of("p"), stats.getPublishers().stream().map(PublisherStats::getProducerName).toList());
        SubscriptionStats sub = subscription();
        equal(List.of("Shared", 2L, 5L, true, Map.of("k", "v")), List.of(sub.getType(), sub.getMsgBacklog(),
                sub.getUnackedMessages(), sub.isDurable(), sub.getSubscriptionProperties()));
        var seen = sub.getConsumers().get(0);
        equal(List.of("c", 994, Map.of("app", "x")),
                List.of(seen.getConsumerName(), seen.getAvailablePermits(), seen.getMetadata()));
    }

    public void internalStatsShowTheCursor() throws Exception {
        var consumer = consumer(Shared).subscribe();
        List<String> ids = publish(0, 4).stream().map(id -> id.toString().replaceAll(":-1$", "")).toList();
        List<Message<String>> messages = receive(consumer, 4);
        consumer.acknowledge(messages.get(0));
        consumer.acknowledge(messages.get(2));
        PersistentTopicInternalStats stats = admin.topics().getInternalStats(topic);
        equal(List.of(4L, ids.get(3)), List.of(stats.numberOfEntries, stats.lastConfirmedEntry));
        equal(ids.get(0), stats.cursors.get("s").markDeletePosition);
        equal("[(" + ids.get(1) + ".." + ids.get(2) + "]]", stats.cursors.get("s").individuallyDeletedMessages);
    }

    public void partitionedStatsAddUp() throws Exception {
        admin.topics().createPartitionedTopic(topic, 3);
        admin.topics().createSubscription(topic, "s", MessageId.earliest);
        publish(0, 30);
        PartitionedTopicStats stats = admin.topics().getPartitionedStats(topic, true);
        equal(List.of(30L, 30L, 3, 3), List.of(stats.getMsgInCounter(), stats.getSubscriptions().get("s").getMsgBacklog(),
                stats.getMetadata().partitions, stats.getPartitions().size()));
        admin.topics().skipAllMessages(topic, "s");
        equal(0L, admin.topics().getPartitionedStats(topic, false).getSubscriptions().get("s").getMsgBacklog());
    }

    public void aNamespacesBacklogsAndSubscriptionsGoAtOnce() throws Exception {
        admin.topics().createPartitionedTopic(topic + "p", 2);
        for (String name : List.of(topic, topic + "p")) {
            admin.topics().createSubscription(name, "s", MessageId.earliest);
            admin.topics().createSubscription(name, "other", MessageId.earliest);
            send(client.newProducer(Schema.STRING).topic(name).enableBatching(false), 0, 4);
        }
        java.util.function.Function<String, Object> backlogs = name -> List.of(
                admin.topics().getStatsAsync(topic).join().getSubscriptions().get(name).getMsgBacklog(),
                admin.topics().getPartitionedStatsAsync(topic + "p", false).join().getSubscriptions().get(name).getMsgBacklog());
        admin.namespaces().clearNamespaceBacklogForSubscription(namespace, "s");
        equal(List.of(List.of(0L, 0L), List.of(4L, 4L)), List.of(backlogs.apply("s"), backlogs.apply("other")));
        admin.namespaces().clearNamespaceBacklog(namespace);
        equal(List.of(0L, 0L), backlogs.apply("other"));
        var consumer = consumer(Shared).subscribe();
        admin.namespaces().unsubscribeNamespace(namespace, "other");
        refused(412, () -> admin.namespaces().unsubscribeNamespace(namespace, "s"));
        equal(List.of("s"), admin.topics().getSubscriptions(topic));
        check(!admin.topics().getSubscriptions(topic + "p").contains("other"), "it is still on the partitions");
        refused(404, () -> admin.namespaces().clearNamespaceBacklog(namespace + "-absent"));
    }

    public void unloadingANamespaceRedeliversWhatIsUnacked() throws Exception {
        var consumer = consumer(Exclusive).subscribe();
        publish(0, 2);
        consumer.acknowledge(receive(consumer, 2).get(0));
        admin.namespaces().unload(namespace);
        expectOnly(List.of("1"), consumer);
    }

    public void partitionsAreShownAndTerminatedTogether() throws Exception {
        admin.topics().createPartitionedTopic(topic, 2);
        admin.topics().createSubscription(topic, "s", MessageId.earliest);
        publish(0, 6);
        var parts = admin.topics().getPartitionedInternalStats(topic);
        equal(Set.of(topic + "-partition-0", topic + "-partition-1"), parts.partitions.keySet());
        var first = parts.partitions.get(topic + "-partition-0");
        equal(List.of(2, 3L, Set.of("s")), List.of(parts.metadata.partitions, first.numberOfEntries, first.cursors.keySet()));
        Map<Integer, MessageId> last = admin.topics().terminatePartitionedTopic(topic);
        equal(Set.of(0, 1), last.keySet());
        check(last.get(0).toString().startsWith(first.lastConfirmedEntry + ":"), last + " is not " + first.lastConfirmedEntry);
        fails(PulsarClientException.TopicTerminatedException.class, () -> producer().create());
        admin.topics().createNonPartitionedTopic(topic + "2");
        refused(405, () -> admin.topics().terminatePartitionedTopic(topic + "2"));
    }

    public void theBrokersStatsListEachTopic() throws Exception {
        admin.topics().createSubscription(topic, "s", MessageId.earliest);
        publish(0, 3);
        eventually(List.of(3), () -> {
            var own = new ObjectMapper().readTree(admin.brokerStats().getTopics()).path(namespace).findValues(topic);
            return own.stream().map(stats -> stats.at("/subscriptions/s/msgBacklog").asInt()).toList();
        });
    }

    public void aSubscriptionsPropertiesAreReplaced() throws Exception {
        admin.topics().createPartitionedTopic(topic, 2);
        admin.topics().createSubscription(topic, "s", MessageId.earliest, false, Map.of("team", "red"));
        equal(Map.of("team", "red"), admin.topics().getSubscriptionProperties(topic, "s"));
        admin.topics().updateSubscriptionProperties(topic, "s", Map.of("tier", "1"));
        equal(Map.of("tier", "1"), admin.topics().getSubscriptionProperties(topic + "-partition-1", "s"));
        admin.topics().updateSubscriptionProperties(topic, "s", Map.of());
        equal(Map.of(), admin.topics().getSubscriptionProperties(topic, "s"));
        refused(404, () -> admin.topics().getSubscriptionProperties(topic, "absent"));
    }

    public void anOperatorMovesACursor() throws Exception {
        List<MessageId> ids = publish(0, 5);
        long middle = momentBetween();
        publish(5, 10);
        admin.topics().createSubscription(topic, "s", MessageId.latest);
        refused(409, () -> admin.topics().createSubscription(topic, "s", MessageId.latest));
        equal(0L, subscription().getMsgBacklog());
        admin.topics().resetCursor(topic, "s", ids.get(1));
        equal(9L, subscription().getMsgBacklog());
        admin.topics().resetCursor(topic, "s", ids.get(1), true);
        admin.topics().skipMessages(topic, "s", 2);
        equal(6L, subscription().getMsgBacklog());
        admin.topics().resetCursor(topic, "s", middle);
        equal(5L, subscription().getMsgBacklog());
        Thread.sleep(1100);
        admin.topics().expireMessages(topic, "s", 1);
        eventually(0L, () -> subscription().getMsgBacklog());
        var consumer = consumer(Exclusive).subscribe();
        refused(412, () -> admin.topics().deleteSubscription(topic, "s"));
        consumer.close();
        admin.topics().deleteSubscription(topic, "s");
        refused(404, () -> admin.topics().skipAllMessages(topic, "s"));
    }

    public void peekShowsMessagesAndMovesNothing() throws Exception {
        admin.topics().createSubscription(topic, "a/b", MessageId.earliest);
        String text = "compressible ".repeat(1000);
        MessageIdAdv id = (MessageIdAdv) producer().compressionType(CompressionType.ZSTD).create().newMessage()
                .key("k").property("p", "v").eventTime(1000).value(text).send();
        long middle = momentBetween();
        MessageIdAdv batch = (MessageIdAdv) publishBatch(0, 3).get(0);
        List<Message<byte[]>> peeked = admin.topics().peekMessages(topic, "a/b", 4);
        equal(List.of(text, "0", "1", "2"), peeked.stream().map(message -> new String(message.getData())).toList());
        Message<byte[]> first = peeked.get(0);
        equal(List.of("k", "v", 1000L), List.of(first.getKey(), first.getProperty("p"), first.getEventTime()));
        equal(text, new String(admin.topics().getMessagesById(topic, id.getLedgerId(), id.getEntryId()).get(0).getData()));
        equal(text, new String(admin.topics().examineMessage(topic, "earliest", 1).getData()));
        equal(batch.getEntryId(), ((MessageIdAdv) admin.topics().getMessageIdByTimestamp(topic, middle)).getEntryId());
        equal(2L, admin.topics().getStats(topic).getSubscriptions().get("a/b").getMsgBacklog());
    }
}
