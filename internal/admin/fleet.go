package admin

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"drayman/internal/api"
	"drayman/internal/core/reason"
	"drayman/internal/fleet"
)

// The changes that can be made to a node.
const (
	Drain  = "drain"
	Resume = "resume"
	Forget = "forget"
)

func alone() error {
	return reason.New(reason.NotFound, "this server is not in a fleet: nodes form one when their files have the same `store: postgres://…`")
}

func (o Options) fleetStatus(x *api.Exchange) error {
	if o.Fleet == nil {
		return alone()
	}
	return x.JSON(http.StatusOK, o.Fleet.Status())
}

// changeNode replies once the nodes that can be reached know of the change.
func (o Options) changeNode(verb string) func(*api.Exchange) error {
	return func(x *api.Exchange) (err error) {
		switch name := strings.ToLower(x.R.PathValue("node")); {
		case o.Fleet == nil:
			err = alone()
		case verb == Forget:
			err = o.Fleet.Forget(x.R.Context(), name)
		default:
			err = o.Fleet.Drain(x.R.Context(), name, verb == Drain)
		}
		if err != nil {
			return err
		}
		o.Announce(x.R.Context())
		return x.JSON(http.StatusOK, o.Fleet.Status())
	}
}

// Fleet returns the nodes.
func (c Client) Fleet(ctx context.Context) (fleet.Status, error) {
	return fetch[fleet.Status](ctx, c, http.MethodGet, "/fleet")
}

// ChangeNode drains, resumes or forgets a node, and returns the fleet as it is afterwards.
func (c Client) ChangeNode(ctx context.Context, node, verb string) (fleet.Status, error) {
	return fetch[fleet.Status](ctx, c, http.MethodPost, "/fleet/nodes/"+url.PathEscape(node)+"/"+verb)
}
