package zoocar;

import org.apache.dubbo.common.URL;
import org.apache.dubbo.common.utils.NetUtils;
import org.apache.dubbo.rpc.cluster.Configurator;
import org.apache.dubbo.rpc.cluster.ConfiguratorFactory;

/** Keeps Dubbo on loopback, for which it has no setting. */
public final class Loopback implements ConfiguratorFactory {
  public Loopback() {}

  /** Dubbo swaps any 127.x address, to publish or to dial, for what it takes for this host's. */
  static void pinLocalHost() throws ReflectiveOperationException {
    var cached = NetUtils.class.getDeclaredField("HOST_ADDRESS");
    cached.setAccessible(true);
    cached.set(null, "127.0.0.1");
  }

  /** Told to bind 127.x, Dubbo binds every interface; it does not know the IPv4-mapped spelling. */
  @Override
  public Configurator getConfigurator(URL exported) {
    return new Configurator() {
      @Override
      public URL getUrl() {
        return exported;
      }

      @Override
      public URL configure(URL url) {
        return url.addParameter("anyhost", false).addParameter("bind.ip", "::ffff:127.0.0.1");
      }
    };
  }
}
