package api

import (
	"context"
	"net/http"

	"drayman/internal/config"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/relay"
)

// NodeHeader names the node that served a request, in a fleet.
const NodeHeader = "X-Drayman-Node"

// Fleet is the other nodes.
type Fleet interface {
	// Config returns the configuration with every node's models in it.
	Config(own *config.Config) *config.Config
	// Describe describes a model that only other nodes have. It reports false
	// while none of them accepts work.
	Describe(model string) (ModelInfo, bool)
	// Carry is relay.Carry on the best node, which may be this one.
	Carry(context.Context, Live, relay.Writer) error
}

// Live is a valid call whose caller is waiting for the reply, unlike a job's.
type Live struct {
	Call    Call
	Request *relay.Request
	Config  *config.Config // this node's own, which may lack the model
	Header  http.Header    // of the reply
}

// FleetConfig returns Config with the models of every node added. Use it for
// work that may run on another node.
func (x *Exchange) FleetConfig() *config.Config {
	if x.options.Fleet == nil {
		return x.Config
	}
	return x.options.Fleet.Config(x.Config)
}

// Carry runs a call for the waiting client, on this node or another, and writes
// its reply to w. Its errors are those of relay.Carry.
func (x *Exchange) Carry(call Call, w relay.Writer) error {
	fleet := x.options.Fleet
	req, err := call.Request(x.FleetConfig())
	if err != nil && fleet != nil {
		// A request may omit the model if this node has only one, even if the fleet
		// has more.
		if own, ownErr := call.Request(x.Config); ownErr == nil {
			req, err = own, nil
		}
	}
	if err != nil {
		return err
	}
	x.out.model = req.Model
	defer x.out.extendWriteDeadline() // net/http has yet to write the end of the reply
	if fleet == nil {
		return relay.Carry(x.R.Context(), x.options.Admitter, req, w)
	}
	header := x.W.Header()
	if exposed := "Access-Control-Expose-Headers"; header[exposed] != nil {
		header.Add(exposed, NodeHeader)
	}
	return fleet.Carry(x.R.Context(), Live{Call: call, Request: req, Config: x.Config, Header: header}, w)
}

// Await waits until the scheduler gives the ticket a worker, for a route that does not use Carry.
// Its errors are those of relay.Carry.
func (x *Exchange) Await(t ticket.Ticket) (ticket.Turn, error) {
	ctx := x.R.Context()
	select {
	case turn := <-t.Turns():
		if turn.Err != nil {
			return turn, turn.Err
		}
		return turn, nil
	case <-ctx.Done():
		return ticket.Turn{}, relay.Cause(ctx)
	}
}
