package com.example;

import com.google.protobuf.StringValue;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.MethodDescriptor;
import io.grpc.protobuf.ProtoUtils;
import io.grpc.stub.ClientCalls;
import org.apache.dubbo.common.URL;
import org.apache.dubbo.config.ReferenceConfigBase;

/** The Greeter's stub, in the shape that Dubbo 2.7 generates and looks for by reflection. */
public final class DubboGreeterGrpc {
  /** Its Java name is the interface that consumers look up. */
  public interface IGreeter {
    StringValue sayHello(StringValue request);
  }

  private DubboGreeterGrpc() {}

  public static IGreeter getDubboStub(
      Channel channel, CallOptions options, URL url, ReferenceConfigBase<?> reference) {
    var marshaller = ProtoUtils.marshaller(StringValue.getDefaultInstance());
    var method =
        MethodDescriptor.newBuilder(marshaller, marshaller)
            .setType(MethodDescriptor.MethodType.UNARY)
            .setFullMethodName("com.example.Greeter/sayHello")
            .build();
    return request -> ClientCalls.blockingUnaryCall(channel, method, options, request);
  }
}
