package hardware

import (
	"reflect"
	"testing"

	"drayman/internal/sys/host"
	"drayman/internal/text/size"
)

func TestBudget(t *testing.T) {
	got := budgetOf(map[string]host.Pool{size.RAM: {Total: 1000 * size.MiB}, "gpu0": {Total: 1000 * size.MiB}})
	if want := (size.Pools{size.RAM: 900 * size.MiB, "gpu0": 950 * size.MiB}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
