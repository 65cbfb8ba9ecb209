package api

import (
	"drayman/internal/config"
	"drayman/internal/relay"
)

// Fleet is the other nodes.
type Fleet interface {
	// Config returns the configuration with every node's models in it.
	Config(own *config.Config) *config.Config
}

// FleetConfig is Config with the models of every node, for work that another node may do.
func (x *Exchange) FleetConfig() *config.Config {
	if x.options.Fleet == nil {
		return x.Config
	}
	return x.options.Fleet.Config(x.Config)
}

// Carry runs a live call for the exchange's caller, and writes its reply to w. Its errors are those of relay.Carry.
func (x *Exchange) Carry(call Call, w relay.Writer) error {
	req, err := call.request(x.Config)
	if err != nil {
		return err
	}
	x.out.model = req.Model
	defer x.out.awaitReader() // the server has the end of the reply still to write
	return relay.Carry(x.R.Context(), x.options.Admitter, req, w)
}
