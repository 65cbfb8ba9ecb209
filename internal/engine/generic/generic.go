// Package generic calls any OpenAI-compatible server. Only the model's name is changed on the way.
package generic

import (
	"context"

	"drayman/internal/engine"
	"drayman/internal/ticket"
)

// Call is an engine.Engine. An interrupted request starts again, unless the caller has part of its reply.
func Call(ctx context.Context, req *engine.Request, turn ticket.Turn, sink engine.Sink) (end engine.Ending, err error) {
	ctx, gate := engine.Watch(ctx, turn, sink)
	defer gate.Close()
	call, err := engine.Post(ctx, req, turn, gate)
	if err == nil {
		defer call.Close()
		end, err = call.Pass()
	}
	if cut, _ := gate.Cut(err); cut {
		err = &engine.YieldError{}
	}
	return end, err
}
