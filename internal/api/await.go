package api

import (
	"context"
	"errors"

	"drayman/internal/reason"
	"drayman/internal/relay"
	"drayman/internal/ticket"
)

// Await returns the next turn of a ticket that relay does not carry. Its errors are those of relay.Carry.
func (x *Exchange) Await(t ticket.Ticket) (ticket.Turn, error) {
	ctx := x.R.Context()
	select {
	case turn := <-t.Turns():
		if turn.Err != nil {
			return turn, turn.Err
		}
		return turn, nil
	case <-ctx.Done():
		if why, ok := errors.AsType[*reason.Error](context.Cause(ctx)); ok {
			return ticket.Turn{}, why
		}
		return ticket.Turn{}, relay.ErrGone
	}
}
