// Package generic calls any OpenAI-compatible server. Only the model's name is changed on the way.
package generic

import (
	"context"

	"drayman/internal/engine"
	"drayman/internal/ticket"
)

// Call is an engine.Engine.
func Call(ctx context.Context, req *engine.Request, turn ticket.Turn, sink engine.Sink) (engine.Ending, error) {
	call, err := engine.Post(ctx, req, turn, sink)
	if err != nil {
		return engine.Ending{}, err
	}
	defer call.Close()
	return call.Pass()
}
