package zoocar;

import com.fasterxml.jackson.databind.JsonNode;
import com.google.protobuf.StringValue;
import io.grpc.MethodDescriptor;
import io.grpc.Server;
import io.grpc.ServerServiceDefinition;
import io.grpc.health.v1.HealthCheckResponse.ServingStatus;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.protobuf.ProtoUtils;
import io.grpc.protobuf.services.HealthStatusManager;
import io.grpc.stub.ServerCalls;
import io.grpc.stub.StreamObserver;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/** The Greeter and grpc.health.v1 on plain grpc-java, with no Dubbo and no registry. */
public final class GrpcServer {
  private static final String SERVICE = "com.example.Greeter";

  private final HealthStatusManager health = new HealthStatusManager();
  private final Server server;

  private GrpcServer(int port) {
    var marshaller = ProtoUtils.marshaller(StringValue.getDefaultInstance());
    var method =
        MethodDescriptor.newBuilder(marshaller, marshaller)
            .setType(MethodDescriptor.MethodType.UNARY)
            .setFullMethodName(SERVICE + "/sayHello")
            .build();
    var greeter =
        ServerServiceDefinition.builder(SERVICE)
            .addMethod(method, ServerCalls.asyncUnaryCall(this::sayHello))
            .build();
    health.setStatus(SERVICE, ServingStatus.SERVING);
    server =
        NettyServerBuilder.forAddress(new InetSocketAddress("127.0.0.1", port))
            .addService(greeter)
            .addService(health.getHealthService())
            .build();
  }

  public static void main(String[] args) {
    Peer.run(() -> new GrpcServer(Integer.getInteger("port", 0)).serve());
  }

  private void serve() throws Exception {
    server.start();
    Peer.serve(Map.of("port", server.getPort()), Map.of("health", this::setHealth));
    server.shutdown().awaitTermination(2, TimeUnit.SECONDS);
  }

  private void sayHello(StringValue request, StreamObserver<StringValue> reply) {
    reply.onNext(StringValue.of("grpc:" + server.getPort()));
    reply.onCompleted();
  }

  private Object setHealth(JsonNode request) {
    var status = ServingStatus.valueOf(Peer.text(request, "status"));
    health.setStatus(request.path("service").asText(SERVICE), status);
    return Peer.OK;
  }
}
