import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.pulsar.client.api.SubscriptionType.Shared;
import static org.apache.pulsar.common.policies.data.AuthAction.*;

import java.nio.file.*;
import java.util.*;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import org.apache.pulsar.client.admin.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.PulsarClientException.*;
import org.apache.pulsar.common.policies.data.*;

/** Tokens, client certificates and permissions, over TLS. The fixture's own clients are a super user's. */
class Access extends Fixture {
    final List<PulsarClient> clients = new ArrayList<>();

    @Override
    public void close() throws PulsarClientException {
        for (PulsarClient other : clients) {
            other.shutdown();
        }
        super.close();
    }

    static Authentication token(String role) throws Exception {
        var base64 = Base64.getUrlEncoder().withoutPadding();
        String signed = base64.encodeToString("{\"alg\":\"HS256\"}".getBytes(UTF_8)) + "."
                + base64.encodeToString(("{\"sub\":\"" + role + "\"}").getBytes(UTF_8));
        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(Files.readAllBytes(Path.of(KEYS, "secret.key")), "HmacSHA256"));
        return AuthenticationFactory.token(signed + "." + base64.encodeToString(mac.doFinal(signed.getBytes(UTF_8))));
    }

    static Authentication certificate() {
        return AuthenticationFactory.TLS(KEYS + "/app.pem", KEYS + "/app.key");
    }

    PulsarClient as(String url, Authentication credentials) throws Exception {
        clients.add(connect(url, credentials));
        return clients.get(clients.size() - 1);
    }

    PulsarClient as(String role) throws Exception {
        return as(SERVICE_URL, token(role));
    }

    static void send(PulsarClient client, String topic) throws Exception {
        try (Producer<String> producer = client.newProducer(Schema.STRING).topic(topic).create()) {
            producer.send("hello");
        }
    }

    static Consumer<String> subscribe(PulsarClient client, String topic, String name) throws Exception {
        return client.newConsumer(Schema.STRING).topic(topic).subscriptionName(name).subscriptionType(Shared)
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
    }

    static void forbidden(Action action) {
        fails(PulsarAdminException.NotAuthorizedException.class, action);
    }

    public void aTokenOrACertificateNamesTheRoleOnBothPorts() throws Exception {
        admin.topics().createNonPartitionedTopic(topic);
        fails(AuthorizationException.class, () -> send(as(SERVICE_URL, certificate()), topic));
        admin.namespaces().grantPermissionOnNamespace(namespace, "app", Set.of(produce, consume));
        for (String url : List.of(SERVICE_URL, ADMIN_URL)) {
            send(as(url, token("app")), topic);
            send(as(url, certificate()), topic);
        }
        expectOnly(Collections.nCopies(4, "hello"), subscribe(as(SERVICE_URL, certificate()), topic, "s"));
        for (Authentication credentials : List.of(token("app"), certificate())) {
            try (PulsarAdmin app = connectAdmin(credentials)) {
                equal(4L, app.topics().getStats(topic).getMsgInCounter());
                forbidden(() -> app.topics().delete(topic, true));
                forbidden(() -> app.tenants().getTenants());
            }
        }
    }

    public void aBadTokenIsRefused() throws Exception {
        fails(AuthenticationException.class, () -> send(as(SERVICE_URL, AuthenticationFactory.token("a.b.c")), topic));
        try (PulsarAdmin stranger = connectAdmin(AuthenticationFactory.token("a.b.c"))) {
            refused(401, () -> stranger.namespaces().getTopics(namespace));
        }
    }

    public void aWildcardGrantsToEachRoleThatFits() throws Exception {
        admin.topics().createNonPartitionedTopic(topic);
        admin.namespaces().grantPermissionOnNamespace(namespace, "shop.*", Set.of(produce));
        admin.topics().grantPermission(topic, "*.reader", Set.of(consume));
        send(as("shop.web"), topic);
        expectOnly(List.of("hello"), subscribe(as("bank.reader"), topic, "s"));
        fails(AuthorizationException.class, () -> send(as("workshop.web"), topic));
        fails(AuthorizationException.class, () -> send(as("bank.reader"), topic));
        fails(AuthorizationException.class, () -> subscribe(as("shop.web"), topic, "s"));
    }

    public void aGrantOnATopicCoversItsPartitionsAndNothingElse() throws Exception {
        refused(404, () -> admin.topics().grantPermission(topic, "app", Set.of(produce)));
        admin.topics().createPartitionedTopic(topic, 2);
        admin.topics().createNonPartitionedTopic(topic + "2");
        admin.topics().grantPermission(topic, "app", Set.of(produce));
        admin.namespaces().grantPermissionOnNamespace(namespace, "all", Set.of(consume));
        equal(Map.of("app", Set.of(produce), "all", Set.of(consume)), admin.topics().getPermissions(topic));
        equal(Map.of("all", Set.of(consume)), admin.namespaces().getPermissions(namespace));
        equal(Map.of("app", Set.of(produce)),
                admin.namespaces().getPolicies(namespace).auth_policies.getTopicAuthentication().get(topic));
        PulsarClient app = as("app");
        send(app, topic);
        fails(AuthorizationException.class, () -> send(app, topic + "2"));
        fails(AuthorizationException.class, () -> subscribe(app, topic, "s"));
        try (PulsarAdmin own = connectAdmin(token("app"))) {
            equal(1L, own.topics().getPartitionedStats(topic, false).getMsgInCounter());
            forbidden(() -> own.topics().getStats(topic + "2"));
            forbidden(() -> own.namespaces().getTopics(namespace));
            forbidden(() -> own.topics().grantPermission(topic, "app", Set.of(consume)));
        }
        admin.topics().revokePermissions(topic, "all");
        admin.topics().revokePermissions(topic, "app");
        equal(Map.of("all", Set.of(consume)), admin.topics().getPermissions(topic));
        fails(AuthorizationException.class, () -> send(app, topic));
    }

    public void aTopicsGrantsGoWithIt() throws Exception {
        admin.topics().createNonPartitionedTopic(topic);
        admin.topics().grantPermission(topic, "app", Set.of(produce));
        admin.topics().delete(topic);
        admin.topics().createNonPartitionedTopic(topic);
        equal(Map.of(), admin.topics().getPermissions(topic));
    }

    public void grantsOnManyTopicsChangeAtOnce() throws Exception {
        List<String> topics = List.of(topic, topic + "2");
        for (String name : topics) {
            admin.topics().createNonPartitionedTopic(name);
        }
        var grants = topics.stream()
                .map(name -> GrantTopicPermissionOptions.builder().topic(name).role("app").actions(Set.of(produce)).build())
                .toList();
        try (PulsarAdmin own = connectAdmin(token("app"))) {
            forbidden(() -> own.namespaces().grantPermissionOnTopics(grants));
        }
        admin.namespaces().grantPermissionOnTopics(grants);
        admin.namespaces().revokePermissionOnTopics(
                List.of(RevokeTopicPermissionOptions.builder().topic(topic).role("app").build()));
        equal(Map.of(), admin.topics().getPermissions(topic));
        equal(Map.of("app", Set.of(produce)), admin.topics().getPermissions(topic + "2"));
    }

    public void aSubscriptionIsKeptForItsRoles() throws Exception {
        admin.topics().createNonPartitionedTopic(topic);
        admin.namespaces().grantPermissionOnNamespace(namespace, "a*", Set.of(consume));
        admin.namespaces().grantPermissionOnSubscription(namespace, "s", Set.of("ana", "bob"));
        equal(Map.of("s", Set.of("ana", "bob")), admin.namespaces().getPermissionOnSubscription(namespace));
        subscribe(as("ana"), topic, "s").close();
        subscribe(as("amy"), topic, "other").close();
        fails(AuthorizationException.class, () -> subscribe(as("amy"), topic, "s"));
        fails(AuthorizationException.class, () -> subscribe(as("bob"), topic, "s"));
        try (PulsarAdmin amy = connectAdmin(token("amy"))) {
            amy.topics().skipAllMessages(topic, "other");
            forbidden(() -> amy.topics().skipAllMessages(topic, "s"));
        }
        admin.namespaces().revokePermissionOnSubscription(namespace, "s", "ana");
        fails(AuthorizationException.class, () -> subscribe(as("ana"), topic, "s"));
        admin.namespaces().revokePermissionOnSubscription(namespace, "s", "bob");
        equal(Map.of(), admin.namespaces().getPermissionOnSubscription(namespace));
        subscribe(as("amy"), topic, "s").close();
    }

    public void inPrefixModeARoleHasSubscriptionsOfItsOwn() throws Exception {
        admin.topics().createNonPartitionedTopic(topic);
        admin.namespaces().grantPermissionOnNamespace(namespace, "ana", Set.of(consume));
        equal(SubscriptionAuthMode.None, admin.namespaces().getSubscriptionAuthMode(namespace));
        admin.namespaces().setSubscriptionAuthMode(namespace, SubscriptionAuthMode.Prefix);
        equal(SubscriptionAuthMode.Prefix, admin.namespaces().getSubscriptionAuthMode(namespace));
        PulsarClient ana = as("ana");
        subscribe(ana, topic, "ana-1").close();
        ana.newReader().topic(topic).subscriptionRolePrefix("ana").startMessageId(MessageId.earliest).create().close();
        String reason = fails(PulsarClientException.class, () -> subscribe(ana, topic, "s")).getMessage();
        check(reason.contains("ana"), reason);
    }
}
