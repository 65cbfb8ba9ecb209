package pyserver

import (
	"context"
	"strconv"
	"sync"

	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// session is what has been found out about one worker. drayman may not have chosen its flags or its version.
type session struct {
	server *Server
	worker engine.Worker

	order   engine.Lazy[Order]
	methods engine.Lazy[methods]
	lacks   sync.Map // the names of Server.Optional that it has refused
}

func (*session) Flush(context.Context)                  {}
func (*session) Share(context.Context) (release func()) { return func() {} }
func (*session) Restores() (works, known bool)          { return false, false }

// neutralPriority is that of the built-in interactive class. It becomes 0, which a server gives to its other callers.
const neutralPriority = 96

// priority returns the field that has a class's priority in the worker's own order.
func (s *session) priority(ctx context.Context, ofClass int) (rawjson.Edit, error) {
	order, err := s.order.Get(ctx, s.worker.Endpoint, s.server.Order)
	edit := rawjson.Edit{Key: "priority", Value: "null"}
	switch order {
	case LowFirst:
		edit.Value = strconv.Itoa(neutralPriority - ofClass)
	case HighFirst:
		edit.Value = strconv.Itoa(ofClass - neutralPriority)
	}
	return edit, err
}
