package zoocar;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.ExponentialBackoffRetry;

/** Stock Curator: service discovery, and the bare nodes of the other layouts. */
public final class Main {
  private Main() {}

  public static void main(String[] args) {
    Peer.run(Main::serve);
  }

  private static void serve() throws Exception {
    var retry = new ExponentialBackoffRetry(100, 5);
    try (var client = CuratorFrameworkFactory.newClient(Peer.zookeeper(), retry)) {
      client.start();
      if (!client.blockUntilConnected(30, TimeUnit.SECONDS)) {
        throw new IllegalStateException("cannot reach " + Peer.zookeeper());
      }
      var commands = new HashMap<>(new Discovery(client).commands());
      commands.putAll(new Nodes(client).commands());
      Peer.serve(Map.of(), commands);
    }
  }
}
