package zoocar;

import java.util.HashMap;
import java.util.Map;
import org.apache.curator.x.discovery.details.JsonInstanceSerializer;

/** Stock Curator: service discovery, and the bare nodes of the other layouts. */
public final class Main {
  private Main() {}

  public static void main(String[] args) {
    Peer.run(Main::serve);
  }

  private static void serve() throws Exception {
    try (var client = Connection.open()) {
      var discovery = new Discovery(client, type -> new JsonInstanceSerializer<>(type, false));
      var commands = new HashMap<>(discovery.commands());
      commands.putAll(new Nodes(client).commands());
      Peer.serve(Map.of(), commands);
    }
  }
}
