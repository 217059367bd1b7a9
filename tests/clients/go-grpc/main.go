// A caller that uses gRPC's xDS package. It speaks the line protocol of tests/java/README.md.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	_ "google.golang.org/grpc/xds"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const deadline = 120 * time.Second

type request struct {
	Target  string            `json:"target"`
	Times   int               `json:"times"`
	Headers map[string]string `json:"headers"`
}

type outcome map[string]string

var channels = map[string]*grpc.ClientConn{}

func channelTo(target string) *grpc.ClientConn {
	if channels[target] == nil {
		channel, err := grpc.NewClient(target, grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			log.Fatal(err)
		}
		channels[target] = channel
	}
	return channels[target]
}

func call(channel *grpc.ClientConn, headers map[string]string) outcome {
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	ctx = metadata.NewOutgoingContext(ctx, metadata.New(headers))
	var answer wrapperspb.StringValue
	if err := channel.Invoke(ctx, "/zoocar.Backend/Who", &wrapperspb.StringValue{}, &answer); err != nil {
		return outcome{"failure": err.Error()}
	}
	return outcome{"answer": answer.Value}
}

func callAtOnce(asked request) []outcome {
	channel := channelTo(asked.Target)
	outcomes := make([]outcome, asked.Times)
	var calls sync.WaitGroup
	for i := range outcomes {
		calls.Go(func() { outcomes[i] = call(channel, asked.Headers) })
	}
	calls.Wait()
	return outcomes
}

func main() {
	fmt.Println("READY {}")
	input := json.NewDecoder(os.Stdin)
	output := json.NewEncoder(os.Stdout)
	for input.More() {
		var asked request
		if err := input.Decode(&asked); err != nil {
			log.Fatal(err)
		}
		if err := output.Encode(map[string]any{"calls": callAtOnce(asked)}); err != nil {
			log.Fatal(err)
		}
	}
}
