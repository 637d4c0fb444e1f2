package clients

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

// expectTrace waits, on Parkes, until a message's trace has these topics, less the case's own name, and outcomes.
func (f fixture) expectTrace(id pulsar.MessageID, expected ...string) {
	f.Helper()
	for os.Getenv("PARKES_DATA_DIR") != "" {
		var trace struct {
			Messages []struct {
				Topic         string
				Subscriptions []struct{ Outcome string }
			}
		}
		command := exec.Command(os.Getenv("PARKES_BIN"), "trace", f.topic, "--id", id.String(), "-o", "json")
		f.equal(nil, json.Unmarshal(must(command.Output()), &trace))
		var hops []string
		for _, message := range trace.Messages {
			_, hop, _ := strings.Cut(message.Topic, f.topic)
			for _, fate := range message.Subscriptions {
				hop += " " + fate.Outcome
			}
			hops = append(hops, strings.TrimSpace(hop))
		}
		if slices.Equal(expected, hops) || f.ctx.Err() != nil {
			f.equal(expected, hops)
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func TestAPoisonMessageGoesToTheDeadLetterTopic(t *testing.T) {
	f := open(t, "PULSAR_URL")
	policy := pulsar.DLQPolicy{MaxDeliveries: 1, DeadLetterTopic: f.topic + "-dead"}
	consumer := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, DLQ: &policy, NackRedeliveryDelay: time.Second / 10})
	dead := must(f.client.Subscribe(pulsar.ConsumerOptions{Topic: policy.DeadLetterTopic, SubscriptionName: "audit"}))
	f.publish(pulsar.ProducerOptions{DisableBatching: true}, 1)
	message := f.expect(consumer, "0")[0]
	consumer.Nack(message)
	f.expect(dead, "0")
	f.expectTrace(message.ID(), "dead_lettered", "-dead unacked")
}

func TestTheLastRetryIsADeadLetter(t *testing.T) {
	f := open(t, "PULSAR_URL")
	// The client retries only on a topic that was given by its full name.
	f.topic = "persistent://public/default/" + f.topic
	policy := pulsar.DLQPolicy{MaxDeliveries: 2}
	// With the fixture's ack receipts, the client would wait for one on the goroutine that reads them.
	consumer := must(f.client.Subscribe(pulsar.ConsumerOptions{
		Topic: f.topic, SubscriptionName: "s", Type: pulsar.Shared, RetryEnable: true, DLQ: &policy,
	}))
	dead := must(f.client.Subscribe(pulsar.ConsumerOptions{Topic: f.topic + "-s-DLQ", SubscriptionName: "audit"}))
	f.publish(pulsar.ProducerOptions{DisableBatching: true}, 1)
	first := f.expect(consumer, "0")[0]
	consumer.ReconsumeLater(first, 10*time.Millisecond)
	for range 2 {
		consumer.ReconsumeLater(f.expect(consumer, "0")[0], 10*time.Millisecond)
	}
	f.expect(dead, "0")
	f.expectTrace(first.ID(), "retried", "-s-RETRY retried", "-s-RETRY dead_lettered", "-s-DLQ unacked")
}
