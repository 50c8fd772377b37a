// Tests of the generated Go methods of the agent's skills. They call it through a connection that they can cut.
package a2aclient_test

import (
	"context"
	"errors"
	"net"
	"os"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"a2astubs/a2aclient"
	"a2astubs/travelv1"
)

func TestASkillsStreamIsRejoinedWithEachChunkOnceAndBadInputNamesItsFields(t *testing.T) {
	connections := make(chan net.Conn, 10)
	dial := grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		connections <- connection
		return connection, err
	})
	client, err := travelv1.Connect(t.Context(), os.Getenv("AGENT"), a2aclient.Options{Dial: []grpc.DialOption{dial}})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	text := ""
	order := &travelv1.Order{City: proto.String("Oslo"), Seats: proto.Int64(2)}
	for event, err := range client.BookStream(t.Context(), order, a2aclient.InContext("trip é")) {
		if err != nil {
			t.Fatal(err)
		}
		text += event.GetProgress().GetChunk() + event.GetResult().GetReference()
		if event.GetProgress().GetChunk() != "" && text == "aé" {
			if event.GetProgress().GetContextId() != "trip é" {
				t.Error(event)
			}
			(<-connections).Close()
			if _, err := client.Send(t.Context(), a2aclient.Text("go on")); err != nil {
				t.Fatal(err)
			}
		}
	}
	if text != "aécOslo-2" {
		t.Error(text)
	}

	var failure *a2aclient.Error
	if _, err := client.Book(t.Context(), nil); !errors.As(err, &failure) || len(failure.Violations) != 2 {
		t.Error(err)
	}
}
