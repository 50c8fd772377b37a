// Tests of the generated Go client. test_go.py copies this file beside it, and starts the agent.
package a2aclient

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	a2a "a2astubs/a2av1"
)

func connect(t *testing.T, options Options) *Client {
	client, err := Connect(t.Context(), os.Getenv("AGENT"), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

func TestATimeoutLeavesTheTaskRunningUntilItIsCanceled(t *testing.T) {
	client := connect(t, Options{})
	turn := client.Stream(t.Context(), Text("slow"))
	for range turn.Events() {
		break
	}
	id := turn.Task().Id
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	var failure *Error
	if _, err := client.Watch(ctx, id).Wait(); !errors.Is(err, context.DeadlineExceeded) || !errors.As(err, &failure) || failure.TaskID != id {
		t.Fatal(err)
	}
	if _, err := client.Cancel(t.Context(), id); err != nil {
		t.Fatal(err)
	}
	if task, err := turn.Wait(); err != nil || task.Status.State != a2a.TaskState_TASK_STATE_CANCELED {
		t.Fatal(task, err)
	}
	if _, err := client.Answer(t.Context(), turn.Task(), Text("too late")); !errors.Is(err, ErrUnsupportedOperation) {
		t.Fatal(err)
	}
}

func TestA5MBFileGoesBothWaysUnlessTheLimitIsLower(t *testing.T) {
	file := NewMessage(&a2a.Part{Content: &a2a.Part_Raw{Raw: make([]byte, 5_000_000)}})
	if task, err := connect(t, Options{}).Send(t.Context(), file); err != nil || !proto.Equal(task.Artifacts[0].Parts[0], file.Parts[0]) {
		t.Fatal(err)
	}
	if _, err := connect(t, Options{MaxMessageSize: 1000}).Send(t.Context(), file); !errors.Is(err, ErrResourceExhausted) {
		t.Fatal(err)
	}
}

func TestDataAnswersAQuestionWithoutAStream(t *testing.T) {
	client := connect(t, Options{})
	client.canStream = false
	task, _ := client.Send(t.Context(), Text("ask"))
	answer, _ := Data(struct{ Seats int }{2})
	task, err := client.Answer(t.Context(), task, answer)
	if err != nil || task.Artifacts[0].Parts[0].GetData().GetStructValue().AsMap()["Seats"] != 2.0 {
		t.Fatal(task, err)
	}
}

func TestABadMessageNamesItsField(t *testing.T) {
	var failure *Error
	_, err := connect(t, Options{}).Send(t.Context(), NewMessage())
	if !errors.Is(err, ErrInvalidParams) || !errors.As(err, &failure) || failure.Violations[0].Field != "message.parts" {
		t.Fatal(err)
	}
}

// placeIn says where a card that needs a key, and has moved, leads. Nothing connects there.
func placeIn(t *testing.T, url, version string, follow bool) (place, error) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("x-api-key") != "key" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if r.URL.Path != "/moved" {
			http.Redirect(w, r, "/moved", http.StatusTemporaryRedirect)
		} else {
			fmt.Fprintf(w, `{"supportedInterfaces": [{"url": %q, "protocolBinding": "GRPC", "protocolVersion": %q, "tenant": "trips"}],
				"securitySchemes": {"key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Badge"}}}}`, url, version)
		}
	}))
	defer server.Close()
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AddCert(server.Certificate())
	return locate(t.Context(), server.URL, Options{APIKey: "key", TLS: trust, Follow: follow})
}

func TestACardGivesTheAddressTheTenantAndTheKeysHeader(t *testing.T) {
	found, err := placeIn(t, "https://agent.example", "1.0", true)
	if found != (place{address: "agent.example:443", secure: true, tenant: "trips", keyHeader: "X-Badge"}) {
		t.Fatal(found, err)
	}
}

func TestACardThatLeadsNowhereSafeIsRefused(t *testing.T) {
	for _, c := range []struct{ url, version, cause string }{
		{"agent.example:443", "1.0", "another host"},
		{"grpc://localhost:7", "1.0", "no TLS"},
		{"unix:///agent", "1.0", "no gRPC address"},
		{"localhost:7", "0.3", "a2a-grpc bridge"},
	} {
		if _, err := placeIn(t, c.url, c.version, false); err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Error(c, err)
		}
	}
}

func TestTheReaderGetsEachArtifactsTextOnceWhereverTheBreaksFall(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for range 300 {
		written := map[string][]*a2a.Part{}
		told := map[string]string{}
		fold := newFold(&a2a.Task{})
		hear := func(event *a2a.StreamResponse) {
			for _, news := range fold.take(proto.CloneOf(event)) {
				chunk := news.GetArtifactUpdate().GetArtifact()
				told[chunk.GetArtifactId()] += joinText(chunk.GetParts())
			}
		}
		hearSnapshot := func() {
			task := &a2a.Task{Id: "1"}
			for id, parts := range written {
				if len(parts)%2 == 0 {
					parts = []*a2a.Part{textPart(joinText(parts))}
				}
				task.Artifacts = append(task.Artifacts, &a2a.Artifact{ArtifactId: id, Parts: parts})
			}
			hear(&a2a.StreamResponse{Payload: &a2a.StreamResponse_Task{Task: task}})
		}
		isBroken := false
		for range 12 {
			id := fmt.Sprint(random.Intn(2))
			part := textPart([]string{"x", "é", "xé"}[random.Intn(3)])
			written[id] = append(written[id], part)
			if random.Intn(3) == 0 {
				isBroken = true
			} else if isBroken {
				isBroken = false
				hearSnapshot()
			} else {
				update := &a2a.TaskArtifactUpdateEvent{Artifact: &a2a.Artifact{ArtifactId: id, Parts: []*a2a.Part{part}}, Append: true}
				hear(&a2a.StreamResponse{Payload: &a2a.StreamResponse_ArtifactUpdate{ArtifactUpdate: update}})
			}
		}
		hearSnapshot()
		for id, parts := range written {
			if told[id] != joinText(parts) || joinText(fold.artifacts[id].Parts) != told[id] {
				t.Fatal(told, written)
			}
		}
	}
}
