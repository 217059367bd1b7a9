package zoocar;

import com.fasterxml.jackson.databind.JsonNode;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.curator.x.discovery.details.JsonInstanceSerializer;

/**
 * Curator 2 on ZooKeeper 3.4's client. It works with servers that Curator 5 cannot use, and its
 * serializer rejects keys that it does not know.
 */
public final class Main {
  private Main() {}

  public static void main(String[] args) {
    Peer.run(Main::serve);
  }

  private static void serve() throws Exception {
    if (System.getProperty("zookeeper") == null) {
      Peer.serve(Map.of(), Map.of("deserialize", Main::deserialize));
      return;
    }
    try (var client = Connection.open()) {
      Peer.serve(Map.of(), new Discovery(client, JsonInstanceSerializer::new).commands());
    }
  }

  private static Object deserialize(JsonNode request) throws Exception {
    Class<?> payload = request.path("class").asText().equals("object") ? Object.class : Void.class;
    byte[] data = Peer.text(request, "data").getBytes(StandardCharsets.UTF_8);
    var instance = new JsonInstanceSerializer<>(payload).deserialize(data);
    return Peer.JSON
        .createObjectNode()
        .put("name", instance.getName())
        .put("id", instance.getId())
        .put("address", instance.getAddress())
        .put("port", instance.getPort())
        .put("sslPort", instance.getSslPort())
        .put("enabled", instance.isEnabled())
        .put("uri", instance.buildUriSpec())
        .putPOJO("payload", instance.getPayload());
  }
}
