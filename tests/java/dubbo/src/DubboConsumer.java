package zoocar;

import com.example.Greeter;
import com.fasterxml.jackson.databind.JsonNode;
import com.google.protobuf.StringValue;
import java.util.Map;
import java.util.TreeMap;
import org.apache.dubbo.config.ReferenceConfig;
import org.apache.dubbo.config.bootstrap.DubboBootstrap;

/** A Dubbo consumer of the Greeter. By default Dubbo fails to start it without a provider. */
public final class DubboConsumer {
  private DubboConsumer() {}

  public static void main(String[] args) {
    Dubbo.run("greeter-consumer", DubboConsumer::serve);
  }

  private static void serve(DubboBootstrap bootstrap) throws Exception {
    var reference = new ReferenceConfig<Greeter>();
    reference.setInterface(Greeter.class);
    reference.setGroup(System.getProperty("group"));
    reference.setVersion(System.getProperty("version"));
    bootstrap.reference(reference).start();
    Greeter greeter = reference.get();
    Peer.serve(Map.of(), Map.of("call", request -> call(greeter, request)));
  }

  private static Object call(Greeter greeter, JsonNode request) {
    var answers = new TreeMap<String, Integer>();
    for (int i = 0; i < request.path("times").asInt(1); i++) {
      answers.merge(greeter.sayHello(StringValue.of("peer")).getValue(), 1, Integer::sum);
    }
    return Map.of("answers", answers);
  }
}
