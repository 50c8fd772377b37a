// The official Go SDK on its defaults, running the demo agent. It listens on free loopback ports and prints them.
package main

import (
	"context"
	"fmt"
	"iter"
	"log"
	"net"
	"net/http"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"google.golang.org/grpc"
)

func execute(_ context.Context, turn *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		emit := func(event a2a.Event) bool { return yield(event, nil) }
		if !emit(a2a.NewSubmittedTask(turn, turn.Message)) || !emit(a2a.NewStatusUpdateEvent(turn, a2a.TaskStateWorking, nil)) {
			return
		}
		var count int
		if _, err := fmt.Sscanf(turn.Message.Parts[0].Text(), "chunks %d", &count); err != nil {
			if !emit(a2a.NewArtifactEvent(turn, turn.Message.Parts...)) {
				return
			}
		}
		var id a2a.ArtifactID
		for i := range count {
			part := a2a.NewTextPart(fmt.Sprintf("%015d ", i))
			event := a2a.NewArtifactUpdateEvent(turn, id, part)
			if i == 0 {
				event = a2a.NewArtifactEvent(turn, part)
				id = event.Artifact.ID
			}
			if !emit(event) {
				return
			}
		}
		emit(a2a.NewStatusUpdateEvent(turn, a2a.TaskStateCompleted, nil))
	}
}

func listen() net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	return listener
}

func main() {
	handler := a2asrv.NewHandler(a2asrv.AgentExecutorFunc(execute))
	server := grpc.NewServer()
	a2agrpc.NewHandler(handler).RegisterWith(server)
	grpcPort, httpPort := listen(), listen()
	fmt.Printf("gRPC  %s\nHTTP  http://%s\n", grpcPort.Addr(), httpPort.Addr())
	go func() { log.Fatal(server.Serve(grpcPort)) }()
	log.Fatal(http.Serve(httpPort, a2asrv.NewJSONRPCHandler(handler)))
}
