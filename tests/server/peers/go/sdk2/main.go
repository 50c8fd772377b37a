// Calls the demo agent with version 2 of the official Go SDK and prints what it saw, as JSON.
//
//	sdk2 URL TRANSPORT VERSION TASK_WITH_A_FILE
package main

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	grpc03 "github.com/a2aproject/a2a-go/v2/a2agrpc/v0"
	grpc1 "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func request(parts ...*a2a.Part) *a2a.SendMessageRequest {
	return &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, parts...)}
}

func typed(err error) string {
	switch {
	case errors.Is(err, a2a.ErrTaskNotFound):
		return "TaskNotFound"
	case errors.Is(err, a2a.ErrTaskNotCancelable):
		return "TaskNotCancelable"
	}
	return fmt.Sprint(err)
}

func main() {
	ctx, version := context.Background(), os.Args[3]
	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	transport := map[string]a2aclient.FactoryOption{
		"GRPC 1.0":      grpc1.WithGRPCTransport(plain),
		"JSONRPC 1.0":   a2aclient.WithJSONRPCTransport(nil),
		"HTTP+JSON 1.0": a2aclient.WithRESTTransport(nil),
		"GRPC 0.3":      grpc03.WithGRPCTransport(plain),
		"JSONRPC 0.3":   a2av0.WithJSONRPCTransport(a2av0.JSONRPCTransportConfig{}),
		"HTTP+JSON 0.3": a2av0.WithRESTTransport(a2av0.RESTTransportConfig{}),
	}[os.Args[2]+" "+version]
	card := must(agentcard.DefaultResolver.Resolve(ctx, os.Args[1]))
	agent := must(a2aclient.NewFromCard(ctx, card, a2aclient.WithDefaultsDisabled(), transport))
	send := func(request *a2a.SendMessageRequest) *a2a.Task {
		return must(agent.SendMessage(ctx, request)).(*a2a.Task)
	}
	seen := map[string]any{}

	data := a2a.NewDataPart(map[string]any{"seats": 2})
	echo := send(request(a2a.NewTextPart("café"), a2a.NewRawPart([]byte{0, 0xff, 0x80}), data))
	parts := must(agent.GetTask(ctx, &a2a.GetTaskRequest{ID: echo.ID})).Artifacts[0].Parts
	seen["echo"] = []any{parts[0].Text(), hex.EncodeToString(parts[1].Raw()), parts[2].Data()}
	seen["sent"] = echo.ID
	stored := must(agent.GetTask(ctx, &a2a.GetTaskRequest{ID: a2a.TaskID(os.Args[4])}))
	seen["fetched"] = string(stored.Artifacts[0].Parts[0].Raw())

	var chunks []string
	for event, err := range agent.SendStreamingMessage(ctx, request(a2a.NewTextPart("chunks 3"))) {
		switch event := must(event, err).(type) {
		case *a2a.TaskArtifactUpdateEvent:
			for _, part := range event.Artifact.Parts {
				chunks = append(chunks, part.Text())
			}
		case *a2a.TaskStatusUpdateEvent:
			seen["stream"] = []any{chunks, event.Status.State}
		}
	}

	asked := send(request(a2a.NewTextPart("ask")))
	answer := request(a2a.NewTextPart("that one"))
	answer.Message.TaskID, answer.Message.ContextID = asked.ID, asked.ContextID
	seen["ask"] = []any{asked.Status.State, asked.Status.Message.Parts[0].Text(), send(answer).Status.State}

	slow := request(a2a.NewTextPart("slow"))
	slow.Config = &a2a.SendMessageConfig{ReturnImmediately: true}
	id := send(slow).ID
	for event, err := range agent.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: id}) {
		switch event := must(event, err).(type) {
		case *a2a.Task:
			must(agent.CancelTask(ctx, &a2a.CancelTaskRequest{ID: id}))
		case *a2a.TaskStatusUpdateEvent:
			seen["subscriber"] = event.Status.State
		}
	}

	_, missing := agent.GetTask(ctx, &a2a.GetTaskRequest{ID: "no-such-task"})
	_, finished := agent.CancelTask(ctx, &a2a.CancelTaskRequest{ID: echo.ID})
	stray := request(a2a.NewTextPart("hi"))
	stray.Message.TaskID = "no-such-task"
	_, unsent := agent.SendMessage(ctx, stray)
	seen["errors"] = []string{typed(missing), typed(finished), typed(unsent)}
	for _, err := range agent.SendStreamingMessage(ctx, stray) {
		seen["streamError"] = typed(err)
	}

	if version == "1.0" {
		page := must(agent.ListTasks(ctx, &a2a.ListTasksRequest{ContextID: echo.ContextID}))
		seen["listed"] = len(page.Tasks) == 1 && page.Tasks[0].ID == echo.ID
	}
	fmt.Println(string(must(json.Marshal(seen))))
}
