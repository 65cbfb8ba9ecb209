package install_test

import (
	"testing"

	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/test/testkit"
)

func TestProbeRealEngine(t *testing.T) {
	b, err := install.Probe(t.Context(), install.Build{Path: testkit.LlamaServer(t)})
	if err != nil || b.Version == "" || len(b.CPUFeatures) == 0 {
		t.Errorf("got %+v, %v", b, err)
	}
}
