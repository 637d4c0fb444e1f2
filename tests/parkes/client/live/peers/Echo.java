import java.util.Scanner;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.*;

/** For each line `TOPIC CODEC MODE HASHING COUNT` of standard input, copies TOPIC-out to TOPIC-back. */
public class Echo {
    public static void main(String[] arguments) throws Exception {
        try (PulsarClient client = PulsarClient.builder().serviceUrl(arguments[0]).build()) {
            for (Scanner plan = new Scanner(System.in); plan.hasNext(); ) {
                String topic = plan.next(), codec = plan.next(), mode = plan.next(), hashing = plan.next();
                Consumer<byte[]> consumer = client.newConsumer()
                        .topic(topic + "-out")
                        .subscriptionName("echo")
                        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                        .subscribe();
                Producer<byte[]> producer = client.newProducer()
                        .topic(topic + "-back")
                        .compressionType(CompressionType.valueOf(codec))
                        .hashingScheme(HashingScheme.valueOf(hashing))
                        .enableBatching(mode.equals("batched") || mode.equals("keyed"))
                        .batcherBuilder(mode.equals("keyed") ? BatcherBuilder.KEY_BASED : BatcherBuilder.DEFAULT)
                        .batchingMaxPublishDelay(1, TimeUnit.MINUTES)
                        .enableChunking(mode.equals("chunked"))
                        .create();
                for (int left = plan.nextInt(); left > 0; left--) {
                    Message<byte[]> message = consumer.receive(60, TimeUnit.SECONDS);
                    producer.newMessage()
                            .value(message.getValue())
                            .key(message.getKey())
                            .properties(message.getProperties())
                            .eventTime(message.getEventTime())
                            .sendAsync();
                }
                producer.flush();
            }
        }
    }
}
