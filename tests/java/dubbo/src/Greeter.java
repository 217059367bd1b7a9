package com.example;

import com.google.protobuf.StringValue;

/** Protobuf in and out, so that Triple's calls are plain gRPC ones. */
public interface Greeter {
  /** Returns the name of the server that answered. */
  StringValue sayHello(StringValue request);
}
