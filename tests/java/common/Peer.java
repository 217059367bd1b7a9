package zoocar;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.util.Map;

/** The line protocol that every peer speaks. */
final class Peer {
  static final ObjectMapper JSON = new ObjectMapper();
  static final Map<String, Object> OK = Map.of("ok", true);

  private static final PrintStream OUT =
      new PrintStream(new FileOutputStream(FileDescriptor.out), true, StandardCharsets.UTF_8);

  interface Command {
    Object run(JsonNode request) throws Exception;
  }

  interface Body {
    void run() throws Exception;
  }

  private Peer() {}

  /** Keeps the frameworks' logs off stdout, and their threads from outliving the body. */
  static void run(Body body) {
    System.setOut(System.err);
    System.getProperties().putIfAbsent("org.slf4j.simpleLogger.defaultLogLevel", "warn");
    try {
      body.run();
    } catch (Throwable e) {
      e.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  /** Announces the peer, then answers commands until stdin ends. */
  static void serve(Map<String, ?> details, Map<String, Command> commands) throws IOException {
    OUT.println("READY " + JSON.valueToTree(details));
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = in.readLine()) != null; ) {
      try {
        JsonNode request = JSON.readTree(line);
        Command command = commands.get(text(request, "op"));
        if (command == null) {
          throw new IllegalArgumentException("op must be one of " + commands.keySet());
        }
        print(command.run(request));
      } catch (Exception e) {
        print(Map.of("error", e.toString()));
      }
    }
  }

  static void print(Object reply) {
    OUT.println(JSON.valueToTree(reply).toString());
  }

  static String text(JsonNode request, String key) {
    return request.required(key).asText();
  }

  /** The port asked for, else a free one, for frameworks that mishandle port 0. */
  static int port() throws IOException {
    int port = Integer.getInteger("port", 0);
    if (port != 0) {
      return port;
    }
    try (var socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return socket.getLocalPort();
    }
  }

  /** Required, so that a forgotten setting never reaches whatever listens on a default port. */
  static String zookeeper() {
    String servers = System.getProperty("zookeeper");
    if (servers == null) {
      throw new IllegalArgumentException("give -Dzookeeper=HOST:PORT");
    }
    return servers;
  }
}
