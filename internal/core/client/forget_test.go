package client

import (
	"fmt"
	"testing"

	"drayman/internal/core/launch"
)

func TestClientsOfPastWorkersAreForgotten(t *testing.T) {
	e := launch.Endpoint{Socket: t.TempDir() + "/worker.sock"}
	first := For(e)
	first.Close()
	For(e)
	first.Close()
	if _, kept := clients.Load(e); kept {
		t.Error("closing an endpoint's earlier client leaves the later one")
	}

	for i := range maxClients + 1 {
		For(launch.Endpoint{Socket: fmt.Sprint(e.Socket, i)})
	}
	kept := 0
	for range clients.Range {
		kept++
	}
	if kept > maxClients {
		t.Errorf("%d clients are kept", kept)
	}
}
