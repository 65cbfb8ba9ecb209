package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/sys/host"
	"drayman/internal/test/testkit"
)

// stageRAM sets what the machine seems to have available, and how much of that holds nothing.
func (s *server) stageRAM(availableMiB, unusedMiB int) {
	s.write("host/proc/meminfo", fmt.Sprintf("MemTotal: 67108864 kB\nMemAvailable: %d kB\nMemFree: %d kB\n", availableMiB<<10, unusedMiB<<10))
}

// coldWeights returns a model of 100 MB that is not in the page cache.
func (s *server) coldWeights() string {
	path := gguftest.File(s, gguftest.Small)
	testkit.DropFromPageCache(s, path)
	return path
}

func TestWeightsAreReadWhileTheirRoomIsCleared(t *testing.T) {
	s := newServer(t)
	weights := s.coldWeights()
	slowStop := object{"stop": []string{"sh", "-c", "until [ -e gone ]; do sleep 0.02; done"}}
	s.serve(object{"a": s.model(script{Name: "a"}, slowStop), "b": s.llama(weights, object{"memory": "6GiB"})}, nil)
	s.chat("a")
	testkit.DropFromPageCache(t, weights)
	newcomer := s.send(ask{model: "b", fields: object{"max_tokens": 1}})
	s.until("the weights are cached", func() bool { return host.Cached([]string{weights}) })
	s.equal("its worker", s.pid("b"), 0)
	s.write("gone", "")
	s.equal("letters", len(newcomer.wait().text), 1)
}

func TestADisplacedHotModelIsKeptWarmOnlyInUnusedRAM(t *testing.T) {
	s := newServer(t)
	weights := s.coldWeights()
	s.stageRAM(65536, 100)
	s.serve(object{"hot": s.llama(weights, object{"memory": "6GiB", "hot": true}), "a": s.model(script{Name: "a"}, object{"slots": 2})}, nil)
	s.awaitState("hot", "ready")
	busy := s.hold("a")
	testkit.DropFromPageCache(t, weights)
	reads := func() int { return strings.Count(s.log(), "read ahead") }
	before := reads()
	for began := time.Now(); time.Since(began) < 1500*time.Millisecond; time.Sleep(100 * time.Millisecond) {
		s.chat("a") // the worker is measured a second after its work
	}
	s.equal("reads while all RAM holds something", reads(), before)

	s.stageRAM(65536, 65536)
	s.until("the weights are cached", func() bool {
		s.chat("a")
		time.Sleep(100 * time.Millisecond)
		return host.Cached([]string{weights})
	})
	s.equal("the hot model", s.about("hot", "state").Str, "unloaded")
	s.release()
	s.answered(busy.wait(), "a")
}
