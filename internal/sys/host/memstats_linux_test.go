package host

import (
	"maps"
	"strings"
	"testing"
)

func TestMemoryStatistics(t *testing.T) {
	t.Setenv(RootVar, files{
		"proc/meminfo": meminfo + "\nSwapCached: 1 kB\nSwapTotal: 0 kB", "proc/vmstat": "pswpin 7\npgfault 9\noom_kill 0",
		"proc/pressure/memory": "some avg10=1.50 avg60=0.25 avg300=0.00 total=17\nfull avg10=0.50 avg60=0.00 avg300=0.01 total=9",
	}.write(t))
	h := New()
	if got, err := h.MemInfo(); !maps.Equal(got, map[string]int64{"MemTotal": 64 * gib, "MemFree": gib, "MemAvailable": 32 * gib, "SwapTotal": 0}) {
		t.Errorf("got %v, %v", got, err)
	}
	if got, err := h.SwapCounters(); !maps.Equal(got, map[string]int64{"pswpin": 7, "oom_kill": 0}) {
		t.Errorf("got %v, %v", got, err)
	}
	if got, err := h.MemoryPressure(); !strings.Contains(got, "total=17\nfull avg10=0.50") {
		t.Errorf("got %v, %v", got, err)
	}

	h.root = files{"proc/vmstat": "", "proc/pressure/memory": "some avg10=1.50"}.write(t)
	_, noInfo := h.MemInfo()
	_, noCounters := h.SwapCounters()
	if _, noPressure := h.MemoryPressure(); noInfo == nil || noCounters == nil || noPressure == nil {
		t.Errorf("what cannot be read gives %v, %v, %v", noInfo, noCounters, noPressure)
	}
}
