package zoocar;

import com.fasterxml.jackson.databind.JsonNode;
import com.google.protobuf.StringValue;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientInterceptors;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.protobuf.ProtoUtils;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.MetadataUtils;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;

/** A caller that has grpc-xds on its class path. */
public final class Main {
  /** The first call loads most of gRPC, which is slow on a busy machine. */
  private static final int DEADLINE_SECONDS = 120;
  private static final StringValue EMPTY = StringValue.getDefaultInstance();
  private static final MethodDescriptor<StringValue, StringValue> WHO =
      MethodDescriptor.newBuilder(ProtoUtils.marshaller(EMPTY), ProtoUtils.marshaller(EMPTY))
          .setType(MethodDescriptor.MethodType.UNARY)
          .setFullMethodName("zoocar.Backend/Who")
          .build();
  private static final Map<String, Channel> CHANNELS = new HashMap<>();

  private Main() {}

  public static void main(String[] args) {
    Peer.run(() -> Peer.serve(Map.of(), Map.of("call", Main::callAtOnce)));
  }

  private static Object callAtOnce(JsonNode request) throws InterruptedException {
    Channel shared = CHANNELS.computeIfAbsent(Peer.text(request, "target"), Main::dial);
    Channel channel = withHeaders(shared, request.required("headers"));
    var calls = new ArrayList<Future<StringValue>>();
    for (int i = 0; i < request.required("times").asInt(); i++) {
      CallOptions options = CallOptions.DEFAULT.withDeadlineAfter(DEADLINE_SECONDS, TimeUnit.SECONDS);
      calls.add(ClientCalls.futureUnaryCall(channel.newCall(WHO, options), EMPTY));
    }
    var outcomes = new ArrayList<Map<String, String>>();
    for (Future<StringValue> call : calls) {
      outcomes.add(outcome(call));
    }
    return Map.of("calls", outcomes);
  }

  private static Channel dial(String target) {
    return Grpc.newChannelBuilder(target, InsecureChannelCredentials.create()).build();
  }

  private static Channel withHeaders(Channel channel, JsonNode headers) {
    var metadata = new Metadata();
    for (Map.Entry<String, JsonNode> header : headers.properties()) {
      metadata.put(Metadata.Key.of(header.getKey(), Metadata.ASCII_STRING_MARSHALLER), header.getValue().asText());
    }
    return ClientInterceptors.intercept(channel, MetadataUtils.newAttachHeadersInterceptor(metadata));
  }

  private static Map<String, String> outcome(Future<StringValue> call) throws InterruptedException {
    try {
      return Map.of("answer", call.get().getValue());
    } catch (ExecutionException e) {
      return Map.of("failure", e.getCause().getMessage());
    }
  }
}
