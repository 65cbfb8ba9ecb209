package estimate

import (
	"testing"
	"time"

	"drayman/internal/text/size"
)

func TestOnlyWhatMakesSleepLookUselessFades(t *testing.T) {
	const load = 10 * time.Second
	var s Sleep
	s.LearnFall(time.Second, size.Pools{"gpu0": 1000, "gpu1": 100, size.RAM: 1500})
	s.LearnWake(time.Minute)
	for range 100 {
		s.Fade(load, size.Pools{"gpu0": 1000, "gpu1": 1000, size.RAM: 200})
	}
	if fall, wake := s.Times(load); fall+wake > load || fall+wake < load/2 {
		t.Errorf("the times are %s and %s", fall, wake)
	}
	if h := s.Holds; h["gpu0"] > 500 || h["gpu0"] < 400 || h["gpu1"] != 100 || h[size.RAM] != 1500 {
		t.Errorf("it holds %v", map[string]int64(h))
	}
}
