package clients

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
)

// fixture gives each case a client, a topic and a deadline of its own.
type fixture struct {
	*testing.T
	ctx    context.Context
	client pulsar.Client
	topic  string
}

func open(t *testing.T, urlVariable string) fixture {
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	client := must(pulsar.NewClient(pulsar.ClientOptions{URL: os.Getenv(urlVariable), Logger: log.DefaultNopLogger()}))
	t.Cleanup(client.Close)
	name := strings.ReplaceAll(t.Name(), "/", "-")
	return fixture{t, ctx, client, fmt.Sprintf("go-%s-%d", name, time.Now().UnixNano())}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f fixture) equal(expected, actual any) {
	f.Helper()
	if !reflect.DeepEqual(expected, actual) {
		f.Fatalf("expected %v, got %v", expected, actual)
	}
}

func (f fixture) subscribe(options pulsar.ConsumerOptions) pulsar.Consumer {
	options.Topic, options.SubscriptionName = f.topic, "s"
	options.SubscriptionInitialPosition, options.AckWithResponse = pulsar.SubscriptionPositionEarliest, true
	return must(f.client.Subscribe(options))
}

// publish sends the numbers below count, each keyed by itself.
func (f fixture) publish(options pulsar.ProducerOptions, count int) (sent []string) {
	options.Topic, options.BatchingMaxPublishDelay, options.BatchingMaxMessages = f.topic, time.Hour, 100
	producer := must(f.client.CreateProducer(options))
	defer producer.Close()
	for n := range count {
		text := strconv.Itoa(n)
		sent = append(sent, text)
		producer.SendAsync(f.ctx, &pulsar.ProducerMessage{Key: text, Payload: []byte(text)}, nil)
	}
	f.equal(nil, producer.FlushWithCtx(f.ctx))
	return sent
}

func (f fixture) expect(consumer pulsar.Consumer, payloads ...string) (messages []pulsar.Message) {
	f.Helper()
	for _, payload := range payloads {
		message, err := consumer.Receive(f.ctx)
		f.equal(nil, err)
		f.equal(payload, string(message.Payload()))
		messages = append(messages, message)
	}
	return messages
}

func TestEachTypeGetsCompressedBatchesInOrder(t *testing.T) {
	for i, kind := range []pulsar.SubscriptionType{pulsar.Exclusive, pulsar.Failover, pulsar.Shared, pulsar.KeyShared} {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			f := open(t, "PULSAR_URL")
			consumer := f.subscribe(pulsar.ConsumerOptions{Type: kind})
			f.expect(consumer, f.publish(pulsar.ProducerOptions{CompressionType: pulsar.CompressionType(i)}, 2500)...)
		})
	}
}

func TestBatchIndexAcksAreKept(t *testing.T) {
	f := open(t, "PULSAR_URL")
	options := pulsar.ConsumerOptions{Type: pulsar.Shared, EnableBatchIndexAcknowledgment: true}
	consumer := f.subscribe(options)
	messages := f.expect(consumer, f.publish(pulsar.ProducerOptions{}, 4)...)
	f.equal(nil, consumer.AckIDList([]pulsar.MessageID{messages[0].ID(), messages[2].ID()}))
	consumer.Close()
	f.expect(f.subscribe(options), "1", "3")
}

func TestNacksAreCounted(t *testing.T) {
	f := open(t, "PULSAR_URL")
	consumer := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, NackRedeliveryDelay: 100 * time.Millisecond})
	f.publish(pulsar.ProducerOptions{}, 1)
	consumer.Nack(f.expect(consumer, "0")[0])
	f.equal(uint32(1), f.expect(consumer, "0")[0].RedeliveryCount())
}

func TestSeekReplays(t *testing.T) {
	f := open(t, "PULSAR_URL")
	consumer := f.subscribe(pulsar.ConsumerOptions{})
	sent := f.publish(pulsar.ProducerOptions{DisableBatching: true}, 4)
	f.equal(nil, consumer.AckCumulative(f.expect(consumer, sent...)[3]))
	f.equal(nil, consumer.SeekByTime(time.Now().Add(-time.Hour)))
	f.expect(consumer, sent...)
}

func TestBytesIsARegisteredSchema(t *testing.T) {
	f := open(t, "PULSAR_URL")
	consumer := f.subscribe(pulsar.ConsumerOptions{Schema: pulsar.NewBytesSchema(nil)})
	f.publish(pulsar.ProducerOptions{Schema: pulsar.NewBytesSchema(nil)}, 1)
	var value []byte
	f.equal(nil, f.expect(consumer, "0")[0].GetSchemaValue(&value))
	f.equal("0", string(value))
}

func TestAnExclusiveProducerIsAlone(t *testing.T) {
	f := open(t, "PULSAR_URL")
	options := pulsar.ProducerOptions{Topic: f.topic, ProducerAccessMode: pulsar.ProducerAccessModeExclusive}
	must(f.client.CreateProducer(options))
	_, err := f.client.CreateProducer(options)
	f.equal(true, strings.Contains(fmt.Sprint(err), "ProducerFenced"))
}

func TestATableViewLoadsOverHTTPLookup(t *testing.T) {
	f := open(t, "PULSAR_ADMIN_URL")
	schema := pulsar.NewStringSchema(nil)
	f.publish(pulsar.ProducerOptions{Schema: schema}, 3)
	options := pulsar.TableViewOptions{Topic: f.topic, Schema: schema, SchemaValueType: reflect.TypeFor[*string]()}
	f.equal(3, must(f.client.CreateTableView(options)).Size())
}
