import java.util.List;
import org.apache.pulsar.client.admin.Functions;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.common.functions.FunctionConfig;
import org.apache.pulsar.common.functions.FunctionState;
import org.apache.pulsar.common.functions.UpdateOptionsImpl;

/** Takes a function through its life with Pulsar's admin client, and prints what it reads: URL TOKEN PACKAGE. */
public class Admin {
    public static void main(String[] arguments) throws Exception {
        var token = AuthenticationFactory.token(arguments[1]);
        try (PulsarAdmin admin = PulsarAdmin.builder().serviceHttpUrl(arguments[0]).authentication(token).build()) {
            Functions functions = admin.functions();
            String tenant = "public", namespace = "default", name = "f";
            FunctionConfig config = FunctionConfig.builder().tenant(tenant).namespace(namespace).name(name)
                .className("echo").py(arguments[2]).inputs(List.of("in")).output("out").build();
            functions.createFunction(config, arguments[2]);
            show("list", functions.getFunctions(tenant, namespace));
            show("trigger", functions.triggerFunction(tenant, namespace, name, null, "hello", null));

            config = functions.getFunction(tenant, namespace, name);
            config.setParallelism(2);
            functions.updateFunction(config, null, new UpdateOptionsImpl());
            show("instances", functions.getFunctionStatus(tenant, namespace, name).getNumInstances());
            show("processed", functions.getFunctionStats(tenant, namespace, name).getProcessedSuccessfullyTotal());

            FunctionState state = FunctionState.builder().key("k").stringValue("v").build();
            functions.putFunctionState(tenant, namespace, name, state);
            show("state", functions.getFunctionState(tenant, namespace, name, "k").getStringValue());

            functions.stopFunction(tenant, namespace, name, 1);
            show("running", functions.getFunctionStatus(tenant, namespace, name, 1).isRunning());
            show("received", functions.getFunctionStats(tenant, namespace, name, 1).getReceivedTotal());
            functions.startFunction(tenant, namespace, name);
            functions.restartFunction(tenant, namespace, name);

            functions.updateFunctionWithUrl(config, "file://" + arguments[2]);
            functions.downloadFunction("downloaded.py", tenant, namespace, name);
            functions.deleteFunction(tenant, namespace, name);
            try {
                functions.getFunction(tenant, namespace, name);
            } catch (PulsarAdminException.NotFoundException gone) {
                show("deleted", gone.getStatusCode());
            }
        }
    }

    private static void show(String what, Object value) {
        System.out.println("> " + what + " " + value);
    }
}
