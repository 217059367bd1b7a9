package zoocar;

import com.example.DubboGreeterGrpc.IGreeter;
import com.example.Echo;
import com.fasterxml.jackson.databind.JsonNode;
import com.google.protobuf.StringValue;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Supplier;
import org.apache.dubbo.config.ApplicationConfig;
import org.apache.dubbo.config.ProtocolConfig;
import org.apache.dubbo.config.ReferenceConfig;
import org.apache.dubbo.config.RegistryConfig;
import org.apache.dubbo.config.ServiceConfig;
import org.apache.dubbo.config.bootstrap.DubboBootstrap;

/** A Dubbo 2.7 application that provides Echo, and consumes Echo and the Greeter. */
public final class Main {
  private Main() {}

  public static void main(String[] args) {
    Peer.run(Main::serve);
  }

  private static void serve() throws Exception {
    System.setProperty("dubbo.application.logger", "slf4j");
    System.setProperty("dubbo.service.shutdown.wait", "300");
    Loopback.pinLocalHost();

    int port = Peer.port();
    var service = new ServiceConfig<Echo>();
    service.setInterface(Echo.class);
    service.setRef(() -> "dubbo2:" + port);
    service.setWarmup(1);
    var application = new ApplicationConfig(System.getProperty("name", "legacy"));
    application.setQosEnable(false);
    // Dubbo would cache the registry in a file under the home directory.
    var registry = new RegistryConfig("zookeeper://" + Peer.zookeeper() + "?file.cache=false");
    registry.setTimeout(60_000);
    var echoReference = reference(Echo.class);
    var greeterReference = reference(IGreeter.class);
    DubboBootstrap.getInstance()
        .application(application)
        .registry(registry)
        .protocol(new ProtocolConfig("dubbo", port))
        .service(service)
        .reference(echoReference)
        .reference(greeterReference)
        .start();

    Echo echo = echoReference.get();
    IGreeter greeter = greeterReference.get();
    Map<String, Supplier<String>> calls =
        Map.of(
            "echo", echo::name,
            "greeter", () -> greeter.sayHello(StringValue.of("peer")).getValue());
    Peer.serve(
        Map.of("port", port),
        Map.of("call", request -> call(calls.get(Peer.text(request, "name")), request)));
  }

  private static <T> ReferenceConfig<T> reference(Class<T> type) {
    var reference = new ReferenceConfig<T>();
    reference.setInterface(type);
    reference.setCheck(false);
    reference.setTimeout(20_000);
    // Calls go through the registry, although this process provides Echo itself.
    reference.setScope("remote");
    return reference;
  }

  private static Object call(Supplier<String> call, JsonNode request) {
    var answers = new TreeMap<String, Integer>();
    for (int i = 0; i < request.path("times").asInt(1); i++) {
      answers.merge(call.get(), 1, Integer::sum);
    }
    return Map.of("answers", answers);
  }
}
