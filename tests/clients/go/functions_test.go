package clients

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin"
	admin "github.com/apache/pulsar-client-go/pulsaradmin/pkg/admin/config"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
)

func TestAdminClientManagesAFunction(t *testing.T) {
	data := os.Getenv("PARKES_DATA_DIR")
	if data == "" {
		t.Skip("Maven has no Python runtime for Pulsar")
	}
	f := open(t, "PULSAR_URL")
	address := pulsaradmin.Config{
		WebServiceURL: os.Getenv("PULSAR_ADMIN_URL"), PulsarAPIVersion: admin.V3, TokenFile: filepath.Join(data, "admin.token"),
	}
	functions := must(pulsaradmin.NewClient(&address)).Functions()
	const tenant, namespace, name = "public", "default", "go-shout"
	code := filepath.Join(t.TempDir(), "shout.py")
	write := func(result string) string {
		source := "def process(text):\n    return " + result + "\n"
		f.equal(nil, os.WriteFile(code, []byte(source), 0o600))
		return source
	}
	awaitRunning := func(instances int) {
		for must(functions.GetFunctionStatus(tenant, namespace, name)).NumRunning != instances {
			f.equal(nil, f.ctx.Err())
			time.Sleep(20 * time.Millisecond)
		}
	}
	// This client discards a trigger's reply.
	outputs := f.subscribe(pulsar.ConsumerOptions{})
	trigger := func(text, expected string) {
		must(functions.TriggerFunction(tenant, namespace, name, "", text, ""))
		f.expect(outputs, expected)
	}

	write("text.upper()")
	config := utils.FunctionConfig{
		Tenant: tenant, Namespace: namespace, Name: name, ClassName: "shout", Runtime: utils.PythonRuntime, Py: &code,
		Inputs: []string{f.topic + "-in"}, Output: f.topic, Parallelism: 1, AutoAck: true,
	}
	f.equal(nil, functions.CreateFunc(&config, code))
	f.equal([]string{name}, must(functions.GetFunctions(tenant, namespace)))
	awaitRunning(1)
	trigger("hey", "HEY")
	f.equal(int64(1), must(functions.GetFunctionStats(tenant, namespace, name)).ReceivedTotal)
	f.equal(int64(1), must(functions.GetFunctionStatsWithInstanceID(tenant, namespace, name, 0)).ReceivedTotal)
	f.equal(true, must(functions.GetFunctionStatusWithInstanceID(tenant, namespace, name, 0)).Running)

	f.equal(nil, functions.PutFunctionState(tenant, namespace, name, utils.FunctionState{Key: "k", StringValue: "v"}))
	f.equal("v", must(functions.GetFunctionState(tenant, namespace, name, "k")).StringValue)

	source := write("text + '!'")
	stored := must(functions.GetFunction(tenant, namespace, name))
	stored.Parallelism = 2
	f.equal(nil, functions.UpdateFunction(&stored, code, utils.NewUpdateOptions()))
	awaitRunning(2)
	trigger("hey", "hey!")
	f.equal(nil, functions.DownloadFunctionByNs(code+".copy", tenant, namespace, name))
	f.equal(source, string(must(os.ReadFile(code+".copy"))))

	f.equal(nil, functions.StopFunctionWithID(tenant, namespace, name, 1))
	awaitRunning(1)
	f.equal(nil, functions.StopFunction(tenant, namespace, name))
	awaitRunning(0)
	f.equal(nil, functions.StartFunction(tenant, namespace, name))
	f.equal(nil, functions.RestartFunction(tenant, namespace, name))
	awaitRunning(2)
	f.equal(nil, functions.DeleteFunction(tenant, namespace, name))
	f.equal(0, len(must(functions.GetFunctions(tenant, namespace))))
}
