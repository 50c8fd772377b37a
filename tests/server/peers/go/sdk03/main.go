// Calls the demo agent with version 0.3 of the official Go SDK and prints what it saw, as JSON.
//
//	sdk03 URL TRANSPORT VERSION TASK_WITH_A_FILE
package main

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/a2aproject/a2a-go/a2a"
	"github.com/a2aproject/a2a-go/a2aclient"
	"github.com/a2aproject/a2a-go/a2aclient/agentcard"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func saying(text string, task a2a.TaskID, more ...a2a.Part) *a2a.MessageSendParams {
	message := a2a.NewMessage(a2a.MessageRoleUser, append([]a2a.Part{a2a.TextPart{Text: text}}, more...)...)
	message.TaskID = task
	return &a2a.MessageSendParams{Message: message}
}

func content(part a2a.Part) []byte {
	return must(base64.StdEncoding.DecodeString(part.(a2a.FilePart).File.(a2a.FileBytes).Bytes))
}

func kind(err error) string {
	for name, known := range map[string]error{"TaskNotFound": a2a.ErrTaskNotFound, "TaskNotCancelable": a2a.ErrTaskNotCancelable} {
		if errors.Is(err, known) {
			return name
		}
	}
	return fmt.Sprint(err)
}

func main() {
	ctx := context.Background()
	transport := a2aclient.WithJSONRPCTransport(nil)
	if os.Args[2] == "GRPC" {
		transport = a2aclient.WithGRPCTransport(grpc.WithTransportCredentials(insecure.NewCredentials()))
	}
	card := must(agentcard.DefaultResolver.Resolve(ctx, os.Args[1]))
	agent := must(a2aclient.NewFromCard(ctx, card, a2aclient.WithDefaultsDisabled(), transport))
	send := func(params *a2a.MessageSendParams) *a2a.Task {
		return must(agent.SendMessage(ctx, params)).(*a2a.Task)
	}

	file := a2a.FilePart{File: a2a.FileBytes{Bytes: "AP+A"}}
	echo := send(saying("café", "", file, a2a.DataPart{Data: map[string]any{"seats": 2}}))
	parts := echo.Artifacts[0].Parts
	stored := must(agent.GetTask(ctx, &a2a.TaskQueryParams{ID: a2a.TaskID(os.Args[4])}))
	asked := send(saying("ask", ""))
	question := asked.Status.Message.Parts[0].(a2a.TextPart).Text
	seen := map[string]any{
		"echo":    []any{parts[0].(a2a.TextPart).Text, hex.EncodeToString(content(parts[1])), parts[2].(a2a.DataPart).Data},
		"sent":    echo.ID,
		"fetched": string(content(stored.Artifacts[0].Parts[0])),
		"ask":     []any{asked.Status.State, question, send(saying("that one", asked.ID)).Status.State},
	}

	var chunks []string
	for event, err := range agent.SendStreamingMessage(ctx, saying("chunks 3", "")) {
		if update, ok := must(event, err).(*a2a.TaskArtifactUpdateEvent); ok {
			chunks = append(chunks, update.Artifact.Parts[0].(a2a.TextPart).Text)
		} else if update, ok := event.(*a2a.TaskStatusUpdateEvent); ok && update.Final {
			seen["stream"] = []any{chunks, update.Status.State}
		}
	}

	slow := saying("slow", "")
	slow.Config = &a2a.MessageSendConfig{Blocking: new(bool)}
	running := &a2a.TaskIDParams{ID: send(slow).ID}
	for event, err := range agent.ResubscribeToTask(ctx, running) {
		if update, ok := must(event, err).(*a2a.TaskStatusUpdateEvent); ok {
			seen["subscriber"] = update.Status.State
		} else {
			must(agent.CancelTask(ctx, running))
		}
	}

	_, missing := agent.GetTask(ctx, &a2a.TaskQueryParams{ID: "no-such-task"})
	_, finished := agent.CancelTask(ctx, running)
	_, unsent := agent.SendMessage(ctx, saying("hi", "no-such-task"))
	seen["errors"] = []string{kind(missing), kind(finished), kind(unsent)}
	for _, err := range agent.SendStreamingMessage(ctx, saying("hi", "no-such-task")) {
		seen["streamError"] = kind(err)
	}
	os.Stdout.Write(must(json.Marshal(seen)))
}
