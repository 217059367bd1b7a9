// A caller that uses Consul's Go client. It speaks the line protocol of tests/java/README.md.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/hashicorp/consul/api"
)

type request struct {
	Op         string `json:"op"`
	Name       string `json:"name"`
	Tag        string `json:"tag"`
	Datacenter string `json:"dc"`
	Index      uint64 `json:"index"`
}

type reply map[string]any

func run(client *api.Client, asked request) (reply, error) {
	options := &api.QueryOptions{Datacenter: asked.Datacenter, WaitIndex: asked.Index}
	switch asked.Op {
	case "instances":
		entries, meta, err := client.Health().Service(asked.Name, asked.Tag, true, options)
		if err != nil {
			return nil, err
		}
		instances := []reply{}
		for _, entry := range entries {
			instances = append(instances, reply{"id": entry.Service.ID, "status": entry.Checks.AggregatedStatus()})
		}
		return reply{"instances": instances, "index": meta.LastIndex, "known_leader": meta.KnownLeader}, nil
	case "names":
		services, meta, err := client.Catalog().Services(options)
		if err != nil {
			return nil, err
		}
		return reply{"names": services, "index": meta.LastIndex}, nil
	case "key":
		pair, _, err := client.KV().Get(asked.Name, options)
		return reply{"found": pair != nil}, err
	case "register":
		return reply{}, client.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: asked.Name})
	}
	return nil, fmt.Errorf("no such op: %s", asked.Op)
}

func main() {
	client, err := api.NewClient(api.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("READY {}")
	input := json.NewDecoder(os.Stdin)
	output := json.NewEncoder(os.Stdout)
	for input.More() {
		var asked request
		if err := input.Decode(&asked); err != nil {
			log.Fatal(err)
		}
		answer, err := run(client, asked)
		if err != nil {
			answer = reply{"error": err.Error()}
		}
		if err := output.Encode(answer); err != nil {
			log.Fatal(err)
		}
	}
}
