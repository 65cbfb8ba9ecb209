package api

import (
	"drayman/internal/config"
	"drayman/internal/relay"
)

// What a mount needs to offer the inference routes in another wire format.

// Writer returns the exchange's own writer, which sets the timing headers and gives up on a client that
// has stopped reading. After its Begin, an error that Serve returns cuts the connection.
func (x *Exchange) Writer() relay.Writer { return x.out }

// PrefersAsync reports whether the caller asks for a job instead of a reply.
func (x *Exchange) PrefersAsync() bool { return prefersAsync(x.R.Header) }

// ModelIDs returns the models' names, then their aliases that are not patterns.
func ModelIDs(cfg *config.Config) []string { return modelIDs(cfg) }

// Resolve finds the model that a caller names, or says which there are.
func Resolve(cfg *config.Config, name string) (config.Model, error) {
	model, _, err := resolve(cfg, name)
	return model, err
}
