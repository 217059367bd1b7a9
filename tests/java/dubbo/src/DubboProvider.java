package zoocar;

import com.example.Greeter;
import com.google.protobuf.StringValue;
import java.util.Map;
import org.apache.dubbo.config.ProtocolConfig;
import org.apache.dubbo.config.ServiceConfig;
import org.apache.dubbo.config.bootstrap.DubboBootstrap;

/** A Dubbo provider of the Greeter, over Triple. */
public final class DubboProvider {
  private DubboProvider() {}

  public static void main(String[] args) {
    Dubbo.run("greeter", DubboProvider::serve);
  }

  private static void serve(DubboBootstrap bootstrap) throws Exception {
    int port = Peer.port();
    var service = new ServiceConfig<Greeter>();
    service.setInterface(Greeter.class);
    service.setRef(request -> StringValue.of("dubbo:" + port));
    service.setGroup(System.getProperty("group"));
    service.setVersion(System.getProperty("version"));
    service.setWeight(Integer.getInteger("weight"));
    service.setWarmup(Integer.getInteger("warmup"));
    service.setTag(System.getProperty("tag"));
    bootstrap.protocol(new ProtocolConfig("tri", port)).service(service).start();
    Peer.serve(Map.of("port", port), Map.of());
  }
}
